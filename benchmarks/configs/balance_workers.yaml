# PPO for the scene `balance`, until it scores 45 of 50.
behaviors:
  Balance:
    trainer_type: ppo
    hyperparameters: {batch_size: 256, buffer_size: 2048, learning_rate: 0.002, beta: 0.001, num_epoch: 4}
    network_settings: {normalize: true, hidden_units: 64}
    max_steps: 200000
    time_horizon: 1000
    summary_freq: 2048
    checkpoint_interval: 10000
    score_window: 12
    early_stopping: {target_score: 45}
