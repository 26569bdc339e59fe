name: resnet18
source: timm
takes: [picture]
fine_tune: true  # on datasets that have a training recipe
checkpoint: timm/resnet18.tv_in1k
size: null  # the checkpoint's
