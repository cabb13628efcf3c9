# PPO with a small LSTM.
default_settings:
  trainer_type: ppo
  hyperparameters:
    batch_size: 128
    buffer_size: 1024
    learning_rate: 0.001
  network_settings:
    hidden_units: 64
    memory: {sequence_length: 8, memory_size: 32}
  max_steps: 12000
  summary_freq: 5000
