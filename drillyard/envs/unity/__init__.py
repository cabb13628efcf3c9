"""The trainer's side of the ML-Agents protocol, version 1.5.0."""
