name: contrast
