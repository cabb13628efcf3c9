"""Demonstrations: their files, and fitting them to a behavior."""
