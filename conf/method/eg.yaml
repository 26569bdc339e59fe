name: eg
references: {default: 100, smoke: 4}  # one point on the line from each
