"""Plays, scores and compares trained policies, and reports on runs."""
