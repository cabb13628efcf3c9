"""The policy, and the collectors that turn its steps into chunks of experience."""
