deletion:
  steps: {default: 28, smoke: 3}
