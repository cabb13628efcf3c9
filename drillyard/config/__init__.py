"""The typed settings, and how they are read from YAML and flags."""
