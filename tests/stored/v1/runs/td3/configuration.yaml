config_version: 1
default_settings: null
behaviors:
  Pendulum:
    trainer_type: td3
    hyperparameters:
      batch_size: 16
      buffer_size: 1000
      learning_rate: 0.01
      learning_rate_schedule: constant
      max_grad_norm: null
      buffer_init_steps: 32
      tau: 0.005
      steps_per_update: 16.0
      reward_signal_steps_per_update: 16.0
      save_replay_buffer: true
      n_steps: 1
      burn_in: 0
      prioritized_replay: null
      hindsight: null
      dataset_interval: 256
      critic_layer_norm: false
      exploration_noise: 0.1
      random_actions: 0.0
      policy_delay: 2
      target_noise: 0.2
      target_noise_clip: 0.5
      action_penalty: 0.0
    network_settings:
      normalize: false
      hidden_units: 8
      num_layers: 1
      vis_encode_type: simple
      memory: null
      goal_conditioning_type: hyper
      deterministic: false
      activation: swish
      weight_init: lecun
      layer_norm: false
      normalize_clip: 5.0
      encoders: []
      entries: {}
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: false
          hidden_units: 128
          num_layers: 2
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
          activation: swish
          weight_init: lecun
          layer_norm: false
          normalize_clip: 5.0
          encoders: []
          entries: {}
        reward_normalization: none
        reward_clip: 10.0
    max_steps: 256
    time_horizon: 64
    summary_freq: 64
    checkpoint_interval: 500000
    keep_checkpoints: 5
    even_checkpoints: false
    init_path: null
    threaded: false
    shared_body: null
    self_play: null
    behavioral_cloning: null
    score_window: 8
    evaluation: null
    early_stopping:
      target_score: null
      patience: null
      min_improvement: 0.0
environment_parameters: {}
env_settings:
  env_path: gym:Pendulum-v1
  env_args: null
  env_kwargs: {}
  num_envs: 1
  num_areas: 1
  subprocesses: false
  seed: 1
  base_port: 5005
  editor_port: 5004
  attach: false
  listen_address: localhost
  timeout_wait: 60
  max_lifetime_restarts: 10
  restarts_rate_limit_n: 1
  restarts_rate_limit_period_s: 60
  runtime: auto
  float_image_order: auto
  float_images_as_bytes: false
  side_channels: []
envs: []
ray: null
hogwild: null
pettingzoo_settings:
  roles: []
  rewards: agent
engine_settings:
  width: 84
  height: 84
  quality_level: 5
  time_scale: 20.0
  target_frame_rate: -1
  capture_frame_rate: 60
  no_graphics: false
  no_graphics_monitor: false
checkpoint_settings:
  run_id: td3
  results_dir: runs
  resume: false
  resume_or_start: false
  force: false
  initialize_from: null
  inference: false
  load_model: false
  train_model: false
torch_settings:
  device: null
  threads: 1
  compile: auto
stats_writers: []
debug: false
