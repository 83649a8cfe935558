"""Everything outside the process: Kafka, payload formats and kinds of handler."""
