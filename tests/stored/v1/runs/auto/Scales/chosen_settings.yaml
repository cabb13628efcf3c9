behaviors:
  Scales:
    trainer_type: ppo
    hyperparameters:
      batch_size: 32
      buffer_size: 64
      learning_rate: 0.003
      learning_rate_schedule: adaptive
      max_grad_norm: 1.0
      target_kl: 0.03
      max_buffer_size: null
      final_lambd: null
      beta: 0.003
      epsilon: 0.3
      lambd: 0.9
      num_epoch: 8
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
        reward_normalization: return
        reward_clip: 100.0
    max_steps: 256
    time_horizon: 1000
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
