# What runs with no config. The other keys only watch the run, so that early stopping can end it at a score.
default_settings:
  trainer_type: auto
  max_steps: 500000
  score_window: 20
  summary_freq: 2500
