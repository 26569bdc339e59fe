defaults:
  - _self_
  - override /model@_global_.model: vgg16

name: oxford_pet
training:
  layers: {default: head, published: all, paper: all}
  examples: {default: null, smoke: 16}
  validation: {default: null, smoke: 8}
  epochs: {default: 15, smoke: 2, published: 4}
  batch_size: {default: 32, published: 16}
  lr: {default: auto, published: 4.0e-5, paper: 3.0e-5}
  weight_decay: 0.01
  restarts: 1
  seed: 42
  precision: {default: null, published: mixed}  # null is float32
