defaults:
  - diffid
  - insertion
  - deletion
  - road
  - non_sensitivity
  - dummy_consistency
  - dummy_consistency_kept
  - randomisation
  - completeness
  - entropy
  - filler_auc
  - filler_shift
  - _self_

only_those_that_apply: true
