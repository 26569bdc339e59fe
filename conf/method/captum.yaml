name: captum
attributor: InputXGradient  # a class in captum.attr
arguments: {}  # for its `attribute`: +method.arguments.n_steps=20
layer: null  # for the classes that take one
noise_tunnel: false  # wrap it in Captum's NoiseTunnel
pool: false  # training inputs as its baselines, as DeepLiftShap needs
cells: 8  # per side of a picture, for the classes that take a feature_mask
