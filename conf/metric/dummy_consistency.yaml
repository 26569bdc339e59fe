dummy_consistency:
  tau: 0.1
