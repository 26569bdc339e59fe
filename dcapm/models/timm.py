"""A timm checkpoint, by name, hub id or local folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from dcapm.batch import Normalisation
from dcapm.errors import DcapmError
from dcapm.features import Kind
from dcapm.models import Model, loading
from dcapm.models.encoders import PictureEncoder
from dcapm.models.labels import imagenet_classes, numbers
from dcapm.options import Range

Side = Annotated[int, Range(8, 4096)]


def load(kind: Kind, classes: Sequence[str] | None, *, checkpoint: str, size: Side | None) -> Model:
    changes = {"num_classes": len(classes)} if classes else {}
    network, encoder, names = pretrained(checkpoint, size, **changes)
    last = network.get_classifier()
    head = next((name for name, layer in network.named_modules() if layer is last), "")
    return Model(network, encoder, classes or names, head, network.pretrained_cfg["architecture"])


def pretrained(
    checkpoint: str, size: int | None, **changes: Any
) -> tuple[Any, PictureEncoder, list[str]]:
    """The network, its own preprocessing and its class names."""
    import timm

    folder = Path(checkpoint).expanduser()
    name = checkpoint if "/" not in checkpoint else f"hf-hub:{checkpoint}"
    with loading(checkpoint):
        name = f"local-dir:{folder}" if folder.is_dir() else name
        network: Any = timm.create_model(name, pretrained=True, **changes)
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
    names = card.get("label_names") or (imagenet_classes() if count == 1000 else numbers(count))
    return network, PictureEncoder(height, width, card["interpolation"], normalisation), names
