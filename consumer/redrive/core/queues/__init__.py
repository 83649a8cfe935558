"""Holds due records as jobs, in the order in which they may run."""
