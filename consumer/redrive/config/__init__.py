"""This package reads and validates a service's settings, and converts them to the core's `Plan`."""
