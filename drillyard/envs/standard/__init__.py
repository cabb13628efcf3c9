"""A Unity scene as an environment of Gymnasium or PettingZoo, for any library. None of it loads torch."""
