defaults:
  - _self_
  - override /model@_global_.model: resnet18

name: grid
split: validation  # or train, to tune a method on
side: 112  # of a cell. Rao and colleagues have 224, which goes with model.size=448
candidates: {default: 1000, smoke: 100, paper: 5000}  # photos, of which those are kept
chosen_by: timm/resnet18.tv_in1k  # to whose label this network, at that side,
confidence: 0.99  # gives at least this probability
