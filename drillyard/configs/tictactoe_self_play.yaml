# PPO against its own past selves at tic-tac-toe. Needs the `pettingzoo` extra.
behaviors:
  TicTacToe:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 1024
      learning_rate: 2.0e-3
      beta: 0.1
      lambd: 0.8
      num_epoch: 4
    network_settings:
      hidden_units: 128
      activation: relu
    reward_signals:
      extrinsic:
        gamma: 1.0
    self_play:
      save_steps: 4000
      team_change: 2000
      swap_steps: 300
      window: 40
      play_against_latest_model_ratio: 0.3
    max_steps: 150000
    summary_freq: 15000
env_settings:
  env_path: pettingzoo:classic/tictactoe-v3
  num_envs: 16
checkpoint_settings:
  run_id: tictactoe_self_play
