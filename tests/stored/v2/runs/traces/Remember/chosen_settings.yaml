behaviors:
  Remember:
    trainer_type: sac
    hyperparameters:
      batch_size: 128
      buffer_size: 500000
      learning_rate: 0.001
      learning_rate_schedule: constant
      max_grad_norm: null
      buffer_init_steps: 1000
      tau: 0.01
      steps_per_update: 2.0
      reward_signal_steps_per_update: 16.0
      save_replay_buffer: false
      n_steps: 3
      noise_hold: 1
      burn_in: 0
      prioritized_replay: null
      hindsight: null
      dataset_interval: null
      critic_layer_norm: true
      random_actions: 0.0
      soft_targets: continuous
      twin_value: mean
      max_entcoef: 0.1
      init_entcoef: 0.05
      continuous_target_entropy_scale: 0.5
      discrete_target_entropy_scale: 0.2
    network_settings:
      normalize: true
      hidden_units: 8
      num_layers: 1
      vis_encode_type: simple
      memory: null
      traces:
      - 0.8
      - 0.98
      goal_conditioning_type: hyper
      deterministic: false
      activation: relu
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
        reward_normalization: bounded
        reward_clip: 10.0
    max_steps: 4000
    time_horizon: 64
    summary_freq: 2000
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
