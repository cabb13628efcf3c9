"""The training loop and all that surrounds it: statistics, curricula, saving and progress."""
