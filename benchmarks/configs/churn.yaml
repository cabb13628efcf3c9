# PPO's defaults, for long enough to show a leak.
default_settings:
  max_steps: 1000000
