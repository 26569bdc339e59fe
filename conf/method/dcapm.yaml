name: dcapm
mask_size: {default: 8, signal: 64}  # cells per side
share_tokens: false  # text: one mask value per hidden unit, shared by all tokens
lr: {default: 0.01, text: 0.001}
l1: {default: 1.0e-4, text: 1.0e-3}
tau: 0.1
eps: 1.0e-4
max_steps: {default: 600, smoke: 8}
schedule: constant  # or cyclic
weighting: listing  # or algorithm, equation, path
nullify_interactions: true
