"""Defines the value types that the rest of Redrive shares: records, messages, failures and plans."""
