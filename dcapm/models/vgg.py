"""VGG16 with a head of Linear layers, which is much faster than timm's head of convolutions."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import nn

from dcapm.features import Kind
from dcapm.models import Model
from dcapm.models.timm import pretrained
from dcapm.options import Count


def load(kind: Kind, classes: Sequence[str] | None, *, checkpoint: str, head_width: Count) -> Model:
    source, encoder, names = pretrained(checkpoint, size=224)
    old = (source.pre_logits.fc1, source.pre_logits.fc2, source.head.fc)
    if classes:
        widths = (old[0].weight[0].numel(), head_width, head_width, len(classes))
        first, second, last = map(nn.Linear, widths[:-1], widths[1:])
    else:
        first, second, last = map(_as_linear, old)
    head = nn.Sequential(first, nn.ReLU(), nn.Dropout(), second, nn.ReLU(), nn.Dropout(), last)
    parts = OrderedDict(features=source.features, flatten=nn.Flatten(), classifier=head)
    return Model(nn.Sequential(parts), encoder, classes or names, "classifier")


def _as_linear(layer: nn.Conv2d | nn.Linear) -> nn.Linear:
    weight = layer.weight.detach().flatten(1)
    with torch.device("meta"):
        linear = nn.Linear(weight.shape[1], weight.shape[0])
    linear.load_state_dict({"weight": weight, "bias": layer.bias}, assign=True)
    return linear
