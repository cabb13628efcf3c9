# RL Zoo's SAC for Pendulum.
default_settings:
  trainer_type: sac
  hyperparameters: {batch_size: 256, buffer_size: 1000000, learning_rate: 0.001}
  network_settings: {hidden_units: 256, activation: relu}
  max_steps: 20000
env_settings: {env_path: "gym:Pendulum-v1", seed: 1}
