name: module
source: module
takes: [picture, table]
fine_tune: false
factory: null  # package.module:name of a class or function that returns the network
arguments: {}  # its keyword arguments: +model.arguments.width=64
weights: null  # a .safetensors file, or a state_dict saved by torch.save
names: null  # of the classes, in order
# A state_dict does not record its preprocessing. These are ImageNet's.
size: 224
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
interpolation: bilinear
