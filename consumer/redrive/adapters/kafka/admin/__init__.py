"""Inspects and manages the cluster: its topics, offsets, groups and ACLs."""
