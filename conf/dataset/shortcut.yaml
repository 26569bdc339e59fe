defaults:
  - _self_
  - override /model@_global_.model: minilm

name: shortcut
words: 16  # of each review, before the planted ones
training:
  layers: all
  examples: {default: null, smoke: 16}
  validation: {default: 600, smoke: 8, paper: null}
  epochs: {default: 1, paper: 4}
  batch_size: 16
  lr: 2.0e-4
  weight_decay: 0.01
  restarts: 1
  seed: 42
