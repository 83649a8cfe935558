"""Reads and writes the formats that Redrive stores. Every release must read what earlier ones wrote."""
