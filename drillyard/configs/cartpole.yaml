# PPO on Gymnasium's CartPole. The best possible score is 500.
behaviors:
  CartPole:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 1024
      learning_rate: 1.0e-3
      beta: 0.001
      lambd: 0.9
      num_epoch: 10
    network_settings:
      normalize: true
      hidden_units: 64
    reward_signals:
      extrinsic:
        gamma: 0.98
    max_steps: 160000
    time_horizon: 128
    summary_freq: 10000
env_settings:
  env_path: gym:CartPole-v1
  num_envs: 8
checkpoint_settings:
  run_id: cartpole
