# SAC with hindsight replay moves a robot's hand to a target, with no reward on the way. Needs the `robotics` extra.
behaviors:
  FetchReach:
    trainer_type: sac
    hyperparameters:
      batch_size: 256
      buffer_size: 100000
      buffer_init_steps: 1000
      learning_rate: 1.0e-3
      init_entcoef: 0.1
      hindsight: future_4
    network_settings:
      normalize: true
      hidden_units: 64
      activation: relu
    reward_signals:
      extrinsic:
        gamma: 0.95
    max_steps: 20000
    summary_freq: 2000
env_settings:
  env_path: gym:gymnasium_robotics:FetchReach-v4
checkpoint_settings:
  run_id: fetch_reach_her
