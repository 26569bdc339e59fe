name: lpi
regions: 1
references: {default: 20, smoke: 2}
steps: {default: 5, smoke: 2}  # random points on each line
