road:
  fractions: {default: [0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9], smoke: [0.3]}  # removed
  noise: 0.01  # its std on the picture in [0, 1]
