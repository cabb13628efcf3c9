# Sizes that mlagents-learn also takes, for groups of 2 to 4.
behaviors:
  Sacrifice:
    trainer_type: poca
    hyperparameters: {batch_size: 128, buffer_size: 1024, learning_rate: 0.001, beta: 0.005}
    network_settings: {hidden_units: 64, num_layers: 2}
    reward_signals:
      extrinsic: {gamma: 0.95, strength: 1.0}
    max_steps: 30000
    summary_freq: 10000
