name: table_mlp
source: mlp
takes: [table]
fine_tune: true
width: 64
