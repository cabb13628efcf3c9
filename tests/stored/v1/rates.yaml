config: base.yaml
search:
  behaviors.Scales.hyperparameters.learning_rate: {log: [1.0e-3, 1.0e-1]}
method: random
trials: 2
seeds: 1
