"""This package connects Redrive to the outside: Kafka, Redis, payload formats, handlers and files."""
