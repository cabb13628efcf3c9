# SAC on Gymnasium's Pendulum. A good policy scores about -150.
behaviors:
  Pendulum:
    trainer_type: sac
    hyperparameters:
      batch_size: 256
      buffer_size: 100000
      learning_rate: 1.0e-3
      init_entcoef: 0.2
    network_settings:
      hidden_units: 128
      activation: relu
    reward_signals:
      extrinsic:
        gamma: 0.98
    max_steps: 20000
    summary_freq: 2000
env_settings:
  env_path: gym:Pendulum-v1
checkpoint_settings:
  run_id: pendulum_sac
