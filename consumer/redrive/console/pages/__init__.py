"""Holds the console's request handlers. The server adds the `routes` of every module in this package."""
