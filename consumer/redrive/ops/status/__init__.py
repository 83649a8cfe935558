"""Reads the state of a service from Kafka, and describes it."""
