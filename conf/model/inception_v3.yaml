name: inception_v3
source: timm
takes: [picture]
fine_tune: true  # on datasets that have a training recipe
checkpoint: timm/inception_v3.tv_in1k
size: 224  # as in the paper; the checkpoint was trained at 299
