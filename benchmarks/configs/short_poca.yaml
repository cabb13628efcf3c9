# POCA that learns a small scene in a dozen updates.
default_settings:
  trainer_type: poca
  hyperparameters:
    batch_size: 128
    buffer_size: 512
    learning_rate: 0.001
  network_settings:
    hidden_units: 32
  max_steps: 6000
  summary_freq: 2500
