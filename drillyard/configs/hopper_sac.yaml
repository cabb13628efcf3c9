# SAC on MuJoCo's Hopper. Needs the `mujoco` extra.
behaviors:
  Hopper:
    trainer_type: sac
    hyperparameters:
      batch_size: 256
      buffer_size: 1000000
      buffer_init_steps: 5000
      learning_rate: 7.0e-4
      init_entcoef: 0.2
      steps_per_update: 2
      n_steps: 3
      critic_layer_norm: true
    network_settings:
      normalize: true
      hidden_units: 256
      activation: relu
    max_steps: 500000
    summary_freq: 10000
    checkpoint_interval: 100000
env_settings:
  env_path: gym:Hopper-v5
  num_envs: 4
checkpoint_settings:
  run_id: hopper_sac
