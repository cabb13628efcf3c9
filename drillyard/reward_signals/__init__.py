"""What a behavior is rewarded for. Each signal has its own strength, discount and value head."""
