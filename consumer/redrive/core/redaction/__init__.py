"""This package masks a record's credential headers, and the parts that the `redact` setting names."""
