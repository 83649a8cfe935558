"""Implements the commands that change records without replaying them, and what they share with a replay."""
