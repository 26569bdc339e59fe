name: gradcam
layer: null  # a name from named_modules(); by default the last feature map
