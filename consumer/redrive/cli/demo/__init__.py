"""Implements `redrive demo`, which runs a sample service on an embedded broker."""
