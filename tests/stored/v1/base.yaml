behaviors:
  Scales:
    trainer_type: ppo
    hyperparameters: {batch_size: 32, buffer_size: 64}
    network_settings: {normalize: true, hidden_units: 4, num_layers: 1}
    max_steps: 256
    summary_freq: 64
env_settings:
  env_path: builtin:scales
