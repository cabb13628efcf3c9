# RL Zoo's PPO for CartPole. Its clip range falls to 0, and ours to 0.1.
default_settings:
  trainer_type: ppo
  hyperparameters:
    {batch_size: 256, buffer_size: 256, num_epoch: 20, learning_rate: 0.001, beta: 0, beta_schedule: constant, lambd: 0.8, max_grad_norm: 0.5}
  network_settings: {hidden_units: 64, activation: tanh, weight_init: orthogonal}
  reward_signals:
    extrinsic: {gamma: 0.98}
  max_steps: 100000
  time_horizon: 1000
env_settings: {env_path: "gym:CartPole-v1", num_envs: 8, seed: 1}
