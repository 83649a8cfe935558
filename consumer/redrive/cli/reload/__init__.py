"""Restarts the service of `redrive dev --reload` when its source changes."""
