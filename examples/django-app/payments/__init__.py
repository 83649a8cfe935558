"""The Django app that stores payments."""
