# PPO at the sizes of Unity's FoodCollector example.
default_settings:
  trainer_type: ppo
  hyperparameters: {batch_size: 1024, buffer_size: 10240}
  network_settings: {hidden_units: 256, num_layers: 1}
  max_steps: 2000000
  summary_freq: 20000
