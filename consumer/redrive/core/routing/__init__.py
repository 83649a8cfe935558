"""Decides where a record goes: to a handler, a retry level, a fallback or the DLQ."""
