"""This package talks to Kafka through the confluent-kafka library."""
