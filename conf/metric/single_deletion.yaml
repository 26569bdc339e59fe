single_deletion:
  cells: {default: 4, signal: 16}  # along each side. Tokens and columns go one by one
