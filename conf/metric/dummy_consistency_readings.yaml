dummy_consistency_readings:
  tau: 0.1
