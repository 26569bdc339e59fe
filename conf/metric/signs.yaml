signs: {}
