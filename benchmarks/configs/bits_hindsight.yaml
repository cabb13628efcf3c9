behaviors:
  Bits:
    trainer_type: dqn
    hyperparameters:
      batch_size: 256
      buffer_size: 200000
      learning_rate: 1.0e-3
      steps_per_update: 16
      tau: 0.02
      exploration_start: 0.2
      hindsight:
        mode: future_4
        episodes_end: first_success
    network_settings:
      hidden_units: [256]
      activation: relu
    reward_signals:
      extrinsic:
        gamma: 0.9
    max_steps: 200000
    summary_freq: 20000
env_settings:
  env_path: builtin:bits
