name: ig
steps: {default: auto, protocol: 50, smoke: 4}  # Gauss-Legendre nodes; auto adds more until complete
