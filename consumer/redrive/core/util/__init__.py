"""This package holds small helpers that know nothing about Kafka or retries."""
