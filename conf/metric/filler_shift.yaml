filler_shift: {}
