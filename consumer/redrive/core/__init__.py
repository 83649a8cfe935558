"""Decisions and stored formats: no I/O and no threads; time and randomness are passed in."""
