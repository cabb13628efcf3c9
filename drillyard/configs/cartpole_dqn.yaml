# Double DQN with prioritized replay on Gymnasium's CartPole. The best possible score is 500.
behaviors:
  CartPole:
    trainer_type: dqn
    hyperparameters:
      batch_size: 128
      buffer_size: 100000
      buffer_init_steps: 1000
      learning_rate: 1.0e-3
      learning_rate_schedule: linear
      steps_per_update: 4
      n_steps: 5
      tau: 0.02
      double: true
      prioritized_replay: true
    network_settings:
      normalize: true
      activation: relu
    max_steps: 80000
    summary_freq: 5000
env_settings:
  env_path: gym:CartPole-v1
  num_envs: 4
checkpoint_settings:
  run_id: cartpole_dqn
