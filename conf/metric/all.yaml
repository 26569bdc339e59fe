defaults:
  - diffid
  - patch_diffid
  - single_deletion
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
  - localisation
  - signs
  - shapley_error
  - _self_

only_those_that_apply: true
