name: dcapm_plus
references: {default: [given], picture: [mean, blur]}  # given: the run's
rounds: {default: 4, picture: 2, table: 16, smoke: 1}  # of two paths for each reference
steps: {default: 5, text: 12, table: 64, smoke: 2}  # stretches of a path, at most
layers: 8  # hidden layers to take credit at, at most; 0 takes it at the input
