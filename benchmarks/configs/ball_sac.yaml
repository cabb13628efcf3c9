# The sizes of Unity's 3DBall SAC example.
behaviors:
  Balance:
    trainer_type: sac
    hyperparameters: {batch_size: 64, buffer_size: 200000, learning_rate: 0.0003, steps_per_update: 10, init_entcoef: 0.5}
    network_settings: {normalize: true, hidden_units: 64, num_layers: 2}
    max_steps: 40000
    time_horizon: 1000
    summary_freq: 12000
