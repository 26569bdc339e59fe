defaults:
  - _self_
  - override /model@_global_.model: mlp

name: planted_table
noise_columns: 30  # beside 30 real ones
training:  # each epoch draws new noise
  layers: all
  examples: null
  validation: null
  epochs: {default: 100, smoke: 10}
  batch_size: 300
  lr: 0.03
  weight_decay: 0.1
  restarts: {default: 3, smoke: 1}
  seed: 42
  agreement: 2.0  # weight of the squared gap between a row's logits under two fillers
