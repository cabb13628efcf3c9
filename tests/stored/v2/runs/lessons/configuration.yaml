config_version: 1
default_settings: null
behaviors:
  Match:
    trainer_type: ppo
    hyperparameters:
      batch_size: 32
      buffer_size: 64
      learning_rate: 0.01
      learning_rate_schedule: linear
      max_grad_norm: null
      target_kl: null
      max_buffer_size: null
      final_lambd: null
      min_advantage_std: 0.0
      beta: 0.005
      epsilon: 0.2
      lambd: 0.95
      num_epoch: 3
      beta_schedule: linear
      epsilon_schedule: linear
      ratio: per_action
      shared_critic: false
    network_settings:
      normalize: true
      hidden_units: 8
      num_layers: 1
      vis_encode_type: simple
      memory: null
      traces: []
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
          traces: []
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
    summary_freq: 128
    checkpoint_interval: 500000
    keep_checkpoints: 5
    even_checkpoints: false
    init_path: null
    changed_entries: {}
    threaded: null
    shared_body: null
    self_play: null
    behavioral_cloning: null
    success_statistic: null
    score_by: reward
    score_window: 8
    evaluation: null
    early_stopping:
      target_score: null
      patience: null
      min_improvement: 0.0
environment_parameters:
  bonus:
    curriculum:
    - name: first
      value:
        sampler_type: constant
        sampler_parameters:
          seed: -1
          value: 0.0
      completion_criteria:
        behavior: Match
        measure: progress
        statistic: null
        direction: rising
        threshold: 0.3
        min_lesson_length: 0
        signal_smoothing: true
        require_reset: false
    - name: second
      value:
        sampler_type: constant
        sampler_parameters:
          seed: -1
          value: 1.0
      completion_criteria: null
env_settings:
  env_path: builtin:match
  env_args: null
  env_kwargs: {}
  wrappers: []
  ignored_observations: []
  observation_layouts: {}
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
  run_id: lessons
  results_dir: runs
  resume: false
  resume_or_start: false
  force: false
  initialize_from: null
  inference: false
  keep_open: false
  note: null
  export_to: null
  load_model: false
  train_model: false
torch_settings:
  device: null
  threads: null
  compile: auto
stats_writers: []
wandb: null
mlflow: null
debug: false
