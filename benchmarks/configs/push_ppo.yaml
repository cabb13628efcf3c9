# PPO at the sizes of Unity's PushBlock example.
default_settings:
  trainer_type: ppo
  hyperparameters: {batch_size: 128, buffer_size: 2048, beta: 0.01}
  network_settings: {hidden_units: 256}
  max_steps: 2000000
  summary_freq: 20000
