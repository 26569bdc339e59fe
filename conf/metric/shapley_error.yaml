shapley_error: {}
