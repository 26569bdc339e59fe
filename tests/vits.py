"""Very small vision transformers. Biases start at zero in most, which would hide their terms."""

import torch
from torch import nn

from tests.networks import Awkward


class Patches(nn.Module):
    """Pictures of any size, as sequence-first tokens of two pixels a side after a class token."""

    def __init__(self, activation="gelu"):
        super().__init__()
        self.embed, self.token = nn.Conv2d(3, 8, 2, 2), nn.Parameter(torch.randn(1, 1, 8))
        options = {"activation": activation, "norm_first": True}
        self.blocks = nn.Sequential(
            *(nn.TransformerEncoderLayer(8, 2, 12, **options) for _ in "12")
        )
        self.head = nn.Linear(8, 4)
        shaken(self).head.bias.data += 3

    def tokens(self, x):
        patches = self.embed(x).flatten(2).permute(2, 0, 1)
        return torch.cat([self.token.expand(1, len(x), -1), patches])

    def forward(self, x):
        return self.head(self.blocks(self.tokens(x))[0])


def network_for(method):
    """One for pictures that the method applies to."""
    return Patches() if method == "libra_fullgrad" else Awkward()


def shaken(network):
    for weight in network.parameters():
        weight.data += 0.3 * torch.randn_like(weight)
    return network


def huggingface(**changes):
    from transformers import ViTConfig, ViTForImageClassification

    sizes = {"hidden_size": 8, "intermediate_size": 12, "image_size": 12, "patch_size": 4}
    config = ViTConfig(num_hidden_layers=2, num_attention_heads=2, num_labels=4, **sizes, **changes)
    return shaken(ViTForImageClassification(config)).eval()


def timm(**changes):
    from timm.models import VisionTransformer

    sizes = {"num_classes": 4, "embed_dim": 8, "depth": 2, "num_heads": 2}
    return shaken(VisionTransformer(12, 4, **sizes, **changes)).eval()


def torchvision():
    from torchvision.models import VisionTransformer

    return shaken(VisionTransformer(12, 4, 2, 2, 8, 12, num_classes=4)).eval()
