non_sensitivity:
  groups: {default: 100, smoke: 4}  # the paper's K
  eps: 1.0e-4
  output: probability  # or logit
