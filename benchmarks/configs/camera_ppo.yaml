# PPO on a small camera.
default_settings:
  trainer_type: ppo
  hyperparameters: {batch_size: 64, buffer_size: 512, learning_rate: 0.001}
  network_settings: {hidden_units: 64}
  reward_signals:
    extrinsic: {gamma: 0.9}
  max_steps: 10000
