"""Saving and loading, and reading the checkpoints of ML-Agents."""
