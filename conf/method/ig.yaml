name: ig
steps: {default: 50, smoke: 4}  # Gauss-Legendre nodes
