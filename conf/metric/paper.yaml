defaults: [diffid, non_sensitivity, dummy_consistency, entropy]
