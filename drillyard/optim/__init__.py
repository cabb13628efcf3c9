"""Adam, and the ways to run a gradient step."""
