# SAC with few and small updates.
default_settings:
  trainer_type: sac
  hyperparameters:
    batch_size: 64
    buffer_size: 20000
    buffer_init_steps: 500
    learning_rate: 0.001
    steps_per_update: 10
    init_entcoef: 0.05
  network_settings:
    normalize: true
    hidden_units: 64
  max_steps: 8000
  summary_freq: 5000
