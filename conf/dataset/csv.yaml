defaults:
  - _self_
  - override /model@_global_.model: distilbert

name: csv
path: null
text_column: text
label_column: null  # by default `label`, if there is one
encoding: null  # needed unless it is UTF-8 or UTF-16
