behaviors:
  Patience:
    trainer_type: ppo
    hyperparameters:
      batch_size: 64
      buffer_size: 256
      learning_rate: 0.003
      learning_rate_schedule: adaptive
      max_grad_norm: 1.0
      target_kl: 0.03
      max_buffer_size: 8192
      final_lambd: 0.98
      min_advantage_std: 0.0
      beta: 0.003
      epsilon: 0.3
      lambd: 0.9
      num_epoch: 2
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
        gamma: 0.9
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
        reward_normalization: bounded
        reward_clip: 10.0
    max_steps: 1280
    time_horizon: 1000
    summary_freq: 640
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
    score_window: 100
    evaluation: null
    early_stopping:
      target_score: null
      patience: null
      min_improvement: 0.0
