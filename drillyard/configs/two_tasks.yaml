# One PPO body for two of Gymnasium's tasks, which differ in their sensors and actions. Each exports a model of its own.
default_settings:
  trainer_type: ppo
  shared_body: both
  hyperparameters:
    batch_size: 256
    buffer_size: 1024
    learning_rate: 1.0e-3
    beta: 0.03
    beta_schedule: constant
    num_epoch: 5
  network_settings:
    normalize: true
    hidden_units: 64
    num_layers: 3
    activation: tanh
    weight_init: orthogonal
  reward_signals:
    extrinsic:
      reward_normalization: return
  max_steps: 120000
  time_horizon: 1000
  summary_freq: 10000
envs:
  - {env_path: "gym:CartPole-v1", behavior: CartPole}
  - {env_path: "gym:Acrobot-v1", behavior: Acrobot}
env_settings:
  num_envs: 8
checkpoint_settings:
  run_id: two_tasks
