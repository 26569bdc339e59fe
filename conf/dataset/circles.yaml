defaults:
  - _self_
  - override /model@_global_.model: mlp

name: circles
source: toy
shape: circles
noise: 0.05
seed: ${seed}
training:
  layers: all
  examples: null
  validation: null
  epochs: 400
  batch_size: 2000
  lr: 0.05
  weight_decay: 0.0
  restarts: {default: 12, smoke: 2}  # so small a network often loses a unit
  seed: ${seed}
