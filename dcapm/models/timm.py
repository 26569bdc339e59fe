"""A timm checkpoint, by name, hub id or local folder."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import torch

from dcapm.batch import Normalisation
from dcapm.errors import DcapmError
from dcapm.features import Kind
from dcapm.models import Model, loading, recolour
from dcapm.models.encoders import PictureEncoder
from dcapm.models.labels import imagenet_classes, numbers
from dcapm.options import Range

Side = Annotated[int, Range(8, 4096)]
GREY = (0.299, 0.587, 0.114)  # the shares of red, green and blue, as in Pillow


def load(kind: Kind, classes: Sequence[str] | None, *, checkpoint: str, size: Side | None) -> Model:
    changes = {"num_classes": len(classes)} if classes else {}
    network, encoder, names = pretrained(checkpoint, size, **changes)
    last = network.get_classifier()
    last = last[0] if isinstance(last, tuple) else last  # training finds the others
    head = next((name for name, layer in network.named_modules() if layer is last), "head")
    return Model(network, encoder, classes or names, head, network.pretrained_cfg["architecture"])


def pretrained(
    checkpoint: str, size: int | None, **changes: Any
) -> tuple[Any, PictureEncoder, list[str]]:
    """The network, its own preprocessing and its class names."""
    import timm

    with loading(checkpoint):
        network: Any = timm.create_model(_located(checkpoint), pretrained=True, **changes)
    card = network.pretrained_cfg
    height, width = (size, size) if size else card["input_size"][1:]
    normalisation = Normalisation(tuple(card["mean"]), tuple(card["std"]))
    count = network.num_classes
    if not count:
        raise DcapmError(f"{checkpoint!r} is no classifier: it has no head. Name a fine-tuned one.")
    if card.get("fixed_input_size") and (height, width) != tuple(card["input_size"][1:]):
        raise DcapmError(
            f"{checkpoint!r} takes only {card['input_size'][1]} pixels: drop model.size."
        )
    if (channels := card["input_size"][0]) == 1:
        recolour(network, torch.tensor([[*GREY, 0]]))
    elif channels != 3:
        raise DcapmError(
            f"{checkpoint!r} takes {channels} channels, and a picture has 3. Pass it your own "
            "tensors with dcapm.explain."
        )
    names = card.get("label_names") or (imagenet_classes() if count == 1000 else numbers(count))
    return network, PictureEncoder(height, width, card["interpolation"], normalisation), names


def _located(checkpoint: str) -> str:
    """With the prefix by which timm tells a folder and a hub id from one of its own names."""
    if re.match("hf[-_]hub:", checkpoint, re.IGNORECASE):
        return checkpoint
    folder = Path(place := re.sub("(?i)^local-dir:", "", checkpoint)).expanduser()
    if place != checkpoint or folder.is_dir():
        return f"local-dir:{folder}"
    return f"hf-hub:{checkpoint}" if "/" in checkpoint else checkpoint
