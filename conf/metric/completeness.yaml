completeness: {}
