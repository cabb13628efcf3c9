# MA-POCA on MPE's simple_spread: three agents cover three landmarks. Needs the `pettingzoo` extra.
behaviors:
  Spread:
    trainer_type: poca
    hyperparameters:
      batch_size: 768
      buffer_size: 4800
      learning_rate: 2.0e-3
      beta: 0.01
      lambd: 0.8
      num_epoch: 4
    network_settings:
      normalize: true
      hidden_units: 64
    reward_signals:
      extrinsic:
        gamma: 0.9
    max_steps: 1000000
    summary_freq: 50000
env_settings:
  env_path: pettingzoo:mpe2.simple_spread_v4
  num_envs: 8
checkpoint_settings:
  run_id: simple_spread_poca
