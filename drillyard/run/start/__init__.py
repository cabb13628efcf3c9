"""What a behavior's trainer starts from: its settings, and any saved weights."""
