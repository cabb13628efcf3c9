"""`trainer_type: auto`: what it goes by, its rules, and how it spends the time of a step."""
