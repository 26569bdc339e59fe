defaults:
  - _self_
  - override /model@_global_.model: resnet50

name: waterbirds
may_split_test: {default: true, paper: false}  # when the folder has no training rows
training:
  layers: {default: head, paper: all}
  examples: {default: null, smoke: 16}
  validation: {default: null, smoke: 8}
  epochs: {default: 50, smoke: 2, paper: 10}
  batch_size: 32
  lr: {default: 1.0e-3, paper: 3.0e-5}
  weight_decay: 0.01
  restarts: 1
  seed: 42
