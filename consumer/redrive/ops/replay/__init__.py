"""Sends dead letters back to be handled again."""
