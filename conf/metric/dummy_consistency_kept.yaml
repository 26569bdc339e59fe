dummy_consistency_kept:
  tau: 0.1
