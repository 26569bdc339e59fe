defaults:
  - _self_
  - override /model@_global_.model: vgg16

name: imagenet
