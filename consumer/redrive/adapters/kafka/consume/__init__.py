"""This package reads from Kafka, either as a member of a consumer group or without joining one."""
