"""Implements the web console, which shows the ladder and lets operators act on dead letters."""
