"""Avro, with a local schema file or a schema registry."""
