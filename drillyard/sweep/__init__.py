"""Searches over many runs. A sweep has trials, each one choice of settings, and a trial has a run for each seed."""
