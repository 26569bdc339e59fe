localisation: {}
