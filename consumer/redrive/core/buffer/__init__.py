"""Holds the records that a stage has read from its partitions, and tracks which are finished."""
