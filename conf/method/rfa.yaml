name: rfa
references: {default: 10, smoke: 2}
steps: {default: 5, smoke: 2}  # evenly spaced on each line, both ends included
source: training  # or noise
