# TD3 with novelty as its only reward. It leaves data sets, and pictures of what it finds novel, beside its model.
behaviors:
  Maze:
    trainer_type: td3
    hyperparameters:
      batch_size: 64
      buffer_size: 100000
      learning_rate: 1.0e-3
      steps_per_update: 4
      reward_signal_steps_per_update: 16
      n_steps: 3
      tau: 0.05
      exploration_noise: 0.5
      random_actions: 0.1
      action_penalty: 0.01
    network_settings:
      normalize: true
      activation: relu
      hidden_units: 64
      vis_encode_type: fully_connected
      entries: {desired_goal: []}
    reward_signals:
      rnd:
        gamma: 0.95
        learning_rate: 3.0e-4
        reward_normalization: return
        network_settings:
          hidden_units: 32
          vis_encode_type: fully_connected
    max_steps: 40000
    summary_freq: 5000
env_settings:
  env_path: builtin:maze
  env_kwargs: {camera: true}
checkpoint_settings:
  run_id: maze_explorer
