name: gradcam
layer: null  # a name from named_modules(), in any layout; by default the last feature map
