# PPO learns Gymnasium's Pendulum from a shipped recording alone, with no reward from the environment.
# A random policy scores about -1200, and the recorded one about -150.
behaviors:
  Pendulum:
    trainer_type: ppo
    hyperparameters:
      batch_size: 256
      buffer_size: 1024
      learning_rate: 2.0e-3
      beta: 0.001
      lambd: 0.9
      num_epoch: 5
    network_settings:
      normalize: true
      hidden_units: 64
    reward_signals:
      gail:
        demo_path: builtin:pendulum
        gamma: 0.95
        learning_rate: 1.0e-3
        use_actions: true
        gradient_penalty: 1.0
        network_settings:
          normalize: true
          hidden_units: 64
    max_steps: 100000
    time_horizon: 200
    summary_freq: 10000
env_settings:
  env_path: gym:Pendulum-v1
  num_envs: 8
checkpoint_settings:
  run_id: pendulum_gail
