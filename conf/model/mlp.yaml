name: mlp
source: mlp
takes: [table]
fine_tune: true
width: 4
