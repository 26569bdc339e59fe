defaults:
  - _self_
  - override /model@_global_.model: resnet18

name: folder
path: null  # a picture, a folder of pictures, or a folder per class
