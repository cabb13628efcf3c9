# TD3 sets itself goals at the edge of what it has reached (MEGA). Watch Maze/Cells Visited, which can reach 71.
behaviors:
  Maze:
    trainer_type: td3
    hyperparameters:
      batch_size: 128
      buffer_size: 200000
      buffer_init_steps: 2000
      learning_rate: 2.0e-3
      steps_per_update: 4
      tau: 0.05
      random_actions: 0.1
      action_penalty: 0.01
      hindsight:
        mode: rfaab_1_4_3_1_1
        warm_up_steps: 5000
        episodes_end: first_success
        self_chosen_goals: true
    network_settings:
      normalize: true
      activation: relu
      hidden_units: 64
      num_layers: 3
    reward_signals:
      extrinsic:
        gamma: 0.98
    max_steps: 50000
    summary_freq: 5000
env_settings:
  env_path: builtin:maze
checkpoint_settings:
  run_id: maze_goals
