name: smoothgrad
draws: {default: 25, smoke: 4}
noise: 0.15  # its std, as a share of the input's range
squared: true
