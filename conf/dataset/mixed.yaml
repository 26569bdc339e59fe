defaults:
  - _self_
  - override /model@_global_.model: distilbert

name: mixed
split: validation  # or train, with other words, to tune a method on
