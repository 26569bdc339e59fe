defaults:
  - _self_
  - override /model@_global_.model: bert

name: imdb
shuffle: false  # the paper keeps the file's order
training:
  layers: all
  examples: {default: 3000, smoke: 8, paper: null}
  validation: {default: 1000, smoke: 8, paper: null}
  epochs: {default: 1, paper: 2}
  batch_size: 16
  lr: 4.0e-5
  weight_decay: 0.01
  restarts: 1
  seed: 42
