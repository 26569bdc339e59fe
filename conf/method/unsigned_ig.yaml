name: unsigned_ig
steps: {default: 50, smoke: 4}
