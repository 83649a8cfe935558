"""This package inspects and manages the cluster's topics, offsets and groups, and lists the needed ACLs."""
