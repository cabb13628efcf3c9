# PPO with an LSTM, at the sizes of Unity's Hallway example.
default_settings:
  trainer_type: ppo
  hyperparameters: {batch_size: 128, buffer_size: 1024, beta: 0.03}
  network_settings:
    hidden_units: 128
    memory: {sequence_length: 64, memory_size: 128}
  max_steps: 60000
