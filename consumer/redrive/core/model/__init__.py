"""The plain values that the rest of Redrive passes around."""
