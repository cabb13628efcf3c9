# RL Zoo's DQN settings for Acrobot, with Stable-Baselines3's defaults for the rest.
default_settings:
  trainer_type: dqn
  hyperparameters:
    batch_size: 128
    buffer_size: 50000
    learning_rate: 6.3e-4
    max_grad_norm: 10
    double: false
    tau: 1
    target_update_interval: 250
    exploration_end: 0.1
    exploration_fraction: 0.12
  network_settings:
    hidden_units: 256
    activation: relu
  max_steps: 100000
  summary_freq: 10000
env_settings:
  env_path: gym:Acrobot-v1
  seed: 1
