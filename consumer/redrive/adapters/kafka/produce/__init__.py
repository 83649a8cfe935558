"""Writes to Kafka."""
