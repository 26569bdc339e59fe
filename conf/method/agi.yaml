name: agi
eps: 0.05  # on the picture in [0, 1]
steps: {default: 15, smoke: 2}  # at most, for each false class
false_classes: {default: 16, smoke: 2}
