"""Selects records with filters, and counts them."""
