# PPO that learns a small scene in some twenty updates.
default_settings:
  trainer_type: ppo
  hyperparameters:
    batch_size: 128
    buffer_size: 1024
    learning_rate: 0.001
  network_settings:
    normalize: true
    hidden_units: 64
  max_steps: 20000
  summary_freq: 5000
