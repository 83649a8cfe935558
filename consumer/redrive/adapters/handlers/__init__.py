"""This package loads and calls handlers: the user's functions, and the built-in HTTP and file handlers."""
