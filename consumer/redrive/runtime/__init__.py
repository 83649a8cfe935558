"""The running service, which connects the core to Kafka, Redis and the handlers."""
