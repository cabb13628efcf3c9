# PPO with RND on Gymnasium's MountainCar. A policy that never reaches the flag scores -200, and a good one about -110.
behaviors:
  MountainCar:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      learning_rate: 2.0e-3
      beta: 0.01
      num_epoch: 4
    network_settings:
      normalize: true
      hidden_units: 64
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 0.01
      rnd:
        gamma: 0.95
        strength: 0.1
        learning_rate: 1.0e-4
        reward_normalization: return
        network_settings:
          hidden_units: 32
    max_steps: 200000
    time_horizon: 200
    summary_freq: 20000
env_settings:
  env_path: gym:MountainCar-v0
  num_envs: 16
checkpoint_settings:
  run_id: mountaincar_rnd
