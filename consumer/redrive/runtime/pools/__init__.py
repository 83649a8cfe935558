"""Makes the calls of handlers, on threads or in tasks."""
