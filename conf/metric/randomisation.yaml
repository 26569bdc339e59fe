randomisation:
  blocks: {default: 5, smoke: 1}
