name: dcapm_plus
references: {default: [given], picture: [mean, blur]}  # given: the run's
rounds: {default: 4, picture: 2, table: 16, smoke: 1}  # of two paths for each reference
steps: {default: 12, picture: 5, smoke: 2}  # stretches of a path
# Hidden layers to take credit at, at most. With 0 it is taken at the input.
layers: {default: 8, signal: 0, volume: 0}
