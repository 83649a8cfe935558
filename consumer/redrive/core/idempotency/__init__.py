"""Keeps a message from running twice, and isolates messages that crash the process."""
