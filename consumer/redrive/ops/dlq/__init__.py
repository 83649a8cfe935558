"""Provides `DeadLetters`, and the code that lists, counts, discards, purges, exports and imports them."""
