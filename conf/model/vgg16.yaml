name: vgg16
source: vgg
takes: [picture]
fine_tune: true  # on datasets that have a training recipe
checkpoint: timm/vgg16.tv_in1k
head_width: 1024  # of the new head, when fine-tuning
