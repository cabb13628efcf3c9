"""Statistics, their writers, and timing."""
