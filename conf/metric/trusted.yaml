defaults: [patch_diffid, single_deletion, road, _self_]

only_those_that_apply: true
