# PPO at the sizes of Unity's Walker example, for the scene `mimic`.
behaviors:
  Mimic:
    trainer_type: ppo
    hyperparameters:
      batch_size: 2048
      buffer_size: 20480
      learning_rate: 0.0003
      learning_rate_schedule: constant
      beta: 0.005
      lambd: 0.95
      num_epoch: 3
    network_settings:
      normalize: true
      hidden_units: 256
      num_layers: 3
    reward_signals:
      extrinsic:
        gamma: 0.5  # The scene pays at once, so three updates are enough to show learning.
    max_steps: 62000
    time_horizon: 1000
    summary_freq: 20000
