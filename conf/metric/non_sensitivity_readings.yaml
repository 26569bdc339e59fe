non_sensitivity_readings:
  most_passes: {default: 100, smoke: 2}  # of more groups than this, a sample is removed
