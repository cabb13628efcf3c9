behaviors:
  Pendulum:
    trainer_type: sac
    hyperparameters:
      {batch_size: 128, buffer_size: 20000, learning_rate: 0.002, init_entcoef: 0.05, steps_per_update: 4, reward_signal_steps_per_update: 16, n_steps: 3, tau: 0.02}
    network_settings: {normalize: true, hidden_units: 64}
    reward_signals:
      gail:
        demo_path: builtin:pendulum
        gamma: 0.95
        learning_rate: 0.001
        use_actions: true
        network_settings: {normalize: true, hidden_units: 64}
    max_steps: 24000
    summary_freq: 4000
env_settings:
  env_path: gym:Pendulum-v1
  num_envs: 8
