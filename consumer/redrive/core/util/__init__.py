"""Small helpers that know nothing about Kafka or retries."""
