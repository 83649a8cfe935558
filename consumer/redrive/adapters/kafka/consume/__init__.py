"""Reads from Kafka, as a member of a consumer group or from outside it."""
