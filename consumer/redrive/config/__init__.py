"""The config file, turned into the values of the core."""
