name: timm
source: timm
takes: [picture]
fine_tune: true  # on datasets that have a training recipe
checkpoint: null  # a timm name, a hub id or a folder
size: null  # the checkpoint's
