"""Holds what every command needs: the context, and the display and masking of records."""
