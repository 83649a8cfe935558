"""This package writes records to Kafka."""
