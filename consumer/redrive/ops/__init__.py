"""Implements the operator commands, which inspect and change dead letters and waiting retries."""
