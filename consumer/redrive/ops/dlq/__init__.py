"""Lists, counts, exports and purges dead letters."""
