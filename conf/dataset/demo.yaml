defaults:
  - _self_
  - override /model@_global_.model: resnet18

name: demo
