name: dga
# Reimplemented, unverified.
steps: {default: 30, smoke: 2}
quantile: 0.9  # above it a pixel counts as extreme
