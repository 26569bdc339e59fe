name: convnext
source: timm
takes: [picture]
fine_tune: true  # on datasets that have a training recipe
checkpoint: timm/convnext_tiny.fb_in1k
size: null  # the checkpoint's
