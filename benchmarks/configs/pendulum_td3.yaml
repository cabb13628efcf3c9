behaviors:
  Pendulum:
    trainer_type: td3
    hyperparameters:
      batch_size: 256
      learning_rate: 1.0e-3
    network_settings:
      activation: relu
    reward_signals:
      extrinsic:
        gamma: 0.98
    max_steps: 20000
    summary_freq: 2000
env_settings:
  env_path: gym:Pendulum-v1
