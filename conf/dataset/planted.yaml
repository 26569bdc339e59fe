defaults:
  - _self_
  - override /model@_global_.model: resnet18

name: planted
filler: noise  # or photos
side: 120  # of the Flowers photo, on a canvas of 224; a multiple of no method's cells
training:  # each epoch draws new places and new filler
  layers: all  # a new head alone cannot learn to ignore the filler
  examples: {default: 1300, smoke: 16, paper: null}
  validation: {default: null, smoke: 8}
  epochs: {default: 2, smoke: 1, paper: 30}
  batch_size: 16
  lr: 3.0e-4
  weight_decay: 0.01
  restarts: 1
  seed: 42
  agreement: 2.0  # weight of the squared gap between a photo's logits under two fillers
