"""Finds the keys that are blocked, because another stage has an unfinished copy of an earlier message."""
