defaults:
  - _self_
  - override /model@_global_.model: table_mlp

name: table
path: null  # a CSV or parquet file
label_column: null  # by default `label`, if there is one
task: auto  # or classes, or number
columns: null  # the features, in order; by default all but ids and free text
drop: null
categorical: null  # columns whose numbers are codes
decimal: null  # point or comma, if the file does not show it
encoding: null  # needed unless it is UTF-8 or UTF-16
training:
  layers: all
  examples: null
  validation: null
  epochs: {default: 40, smoke: 5}
  batch_size: 1024
  batches: 8  # at least so many in an epoch: a small table has smaller ones
  lr: 0.03
  weight_decay: 1.5
  restarts: 1
  seed: 42
