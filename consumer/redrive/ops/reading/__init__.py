"""Reads the dead letters, the waiting retries and the ledgers."""
