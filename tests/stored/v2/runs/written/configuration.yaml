config_version: 1
default_settings: null
behaviors:
  Patience:
    trainer_type: auto
    hyperparameters:
      num_epoch: 2
    network_settings:
      hidden_units: 8
      num_layers: 1
    reward_signals:
      extrinsic:
        gamma: 0.9
    max_steps: 1280
    summary_freq: 640
environment_parameters: {}
env_settings:
  env_path: builtin:patience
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
  run_id: written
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
