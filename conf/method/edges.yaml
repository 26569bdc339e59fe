name: edges
