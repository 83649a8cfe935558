"""Decides which handler calls start, and processes their results."""
