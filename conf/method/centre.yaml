name: centre
