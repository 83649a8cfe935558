"""This package implements the `avro` format, with a local schema file or a schema registry."""
