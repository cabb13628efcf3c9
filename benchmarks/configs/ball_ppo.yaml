# PPO at the sizes of Unity's 3DBall example, for the scene `balance`.
behaviors:
  Balance:
    trainer_type: ppo
    hyperparameters:
      batch_size: 64
      buffer_size: 12000
      learning_rate: 0.0003
      learning_rate_schedule: constant
      beta: 0.001
      lambd: 0.99
      num_epoch: 3
    network_settings:
      normalize: true
      hidden_units: 128
      num_layers: 2
    max_steps: 120000
    time_horizon: 1000
    summary_freq: 12000
