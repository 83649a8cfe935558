"""Sorts errors into categories, and groups similar errors into causes."""
