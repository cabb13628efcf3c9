# What runs when there is no config.
default_settings:
  trainer_type: auto
