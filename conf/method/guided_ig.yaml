name: guided_ig
steps: {default: auto, protocol: 200, smoke: 4}
fraction: 0.25  # of the elements, moved at a time
max_dist: 0.02  # from the straight line
