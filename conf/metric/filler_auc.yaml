filler_auc: {}
