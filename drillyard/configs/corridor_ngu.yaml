# PPO with NGU's exploration bonus, on a scene whose only reward a random walk almost never finds. The best score is 1.
behaviors:
  Corridor:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 1024
      learning_rate: 3.0e-3
      beta: 0.01
    network_settings:
      hidden_units: 64
    reward_signals:
      extrinsic:
        gamma: 0.95
      ngu:
        gamma: 0.9
        strength: 0.05
        learning_rate: 1.0e-3
        reward_normalization: return
        network_settings:
          hidden_units: 32
    max_steps: 80000
    summary_freq: 10000
env_settings:
  env_path: builtin:corridor
checkpoint_settings:
  run_id: corridor_ngu
