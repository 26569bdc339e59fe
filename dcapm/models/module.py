"""The user's own module, by import path and weights file."""

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors.torch import load_model
from torch import nn

from dcapm.batch import Normalisation
from dcapm.data import Column, Dataset
from dcapm.errors import DcapmError, cause
from dcapm.features import Kind
from dcapm.models import Model
from dcapm.models.encoders import Encoder, PictureEncoder, TableEncoder
from dcapm.models.labels import listed, numbers
from dcapm.models.timm import Side
from dcapm.network.hooks import frozen
from dcapm.objective import Output
from dcapm.options import Positive, read_conf
from dcapm.sources import code_of, imported


def load(
    kind: Kind,
    classes: Sequence[str] | None,
    columns: int | None = None,
    table: Dataset | None = None,
    *,
    factory: str,
    arguments: dict[str, Any],
    weights: str,
    names: list[str] | None,
    size: Side,
    mean: list[float],
    std: list[Positive],
    interpolation: Literal["bilinear", "bicubic", "nearest"],
) -> Model:
    if classes is not None:
        raise DcapmError("model=module is explained as it is: leave model.fine_tune=false.")
    encoder: Encoder
    header = table.header if table else ()
    if columns:
        encoder = _table(
            columns, header, size=size, mean=mean, std=std, interpolation=interpolation
        )
    elif {len(mean), len(std)} <= {1, 3}:
        encoder = PictureEncoder(size, size, interpolation, Normalisation(tuple(mean), tuple(std)))
    else:
        raise DcapmError("model.mean and model.std need one value, or three.")
    make = imported(factory, "model.factory")
    try:
        network = make(**arguments)
    except Exception as error:
        raise DcapmError(f"model.factory: calling {factory!r} failed ({cause(error)}).") from error
    if not isinstance(network, nn.Module):
        raise DcapmError(f"model.factory: {factory!r} must return a torch.nn.Module.")
    _load_weights(network, Path(weights).expanduser())

    shape = encoder.shape
    try:
        with frozen(network):
            output = network(torch.zeros(1, *shape))
            count = (1, *getattr(output, "logits", output).shape)[-1]
    except Exception as error:
        raise DcapmError(
            f"{factory!r} gave no logits for an input of shape {shape} ({cause(error)}). "
            + ("Check the table's columns." if columns else "Check model.size.")
            + f" They are {listed([column.name for column in header], 30)}." * bool(header)
        ) from error
    if names and len(names) != count:
        raise DcapmError(f"model.names has {len(names)} names, but the model has {count} classes.")
    # An edit to the code can change the function while the weights stay the same.
    owners = {inspect.getmodule(part) for part in (make, *map(type, network.modules()))}
    sources = sorted(_source(m) for m in owners if m and not m.__name__.startswith("torch."))
    design, code = [factory, arguments, sources], code_of(factory, *map(type, network.modules()))
    told = _output(table, count) if table else None
    names = names or ([table.quantity] if table and table.quantity and count == 1 else None)
    return Model(network, encoder, names or numbers(count), design=design, output=told, code=code)


def _output(table: Dataset, count: int) -> Output:
    """What the label says of the network's outputs. A single one competes with nothing."""
    if count == 1 and table.classes:
        return "sigmoid" if len(table.classes) == 2 else "value"
    return "value" if table.quantity else None


def _table(columns: int, header: Sequence[Column], **options: Any) -> TableEncoder:
    """The config's defaults are for pictures, so only what differs from them counts."""
    given = {name: v for name, v in options.items() if v != read_conf("model/module")[name]}
    mean, std = given.pop("mean", [0.0]), given.pop("std", [1.0])
    if given:
        raise DcapmError(f"model.{min(given)} is for pictures, and this is a table: drop it.")
    if not {len(mean), len(std)} <= {1, columns}:
        raise DcapmError(f"model.mean and model.std need one value, or {columns}: one per column.")
    if words := [column.name for column in header if column.categorical]:
        raise DcapmError(
            f"Column {words[0]!r} holds categories, and only you know how your network takes them. "
            "Save the table as the network sees it, as from pandas.get_dummies(dtype=int), or "
            "leave the column out with dataset.drop."
        )
    return TableEncoder(columns, tuple(mean), tuple(std), tuple(column.name for column in header))


def _source(module: Any) -> str:
    return Path(module.__file__).read_bytes().hex() if getattr(module, "__file__", None) else ""


def _load_weights(network: nn.Module, path: Path) -> None:
    if not path.is_file():
        raise DcapmError(f"model.weights: there is no file {path.absolute()}.")
    try:
        if path.suffix == ".safetensors":
            load_model(network, path)
            return
        state = torch.load(path, map_location="cpu", weights_only=True)
        inner = [key for key in ("state_dict", "model_state_dict", "model") if key in state]
        state = state[inner[0]] if inner else state
        if set(state) != set(network.state_dict()):  # saved from DataParallel
            state = {key.removeprefix("module."): value for key, value in state.items()}
        network.load_state_dict(state)
    except Exception as error:
        detail = (
            " ".join(str(error).split())[:300]
            if type(error) is RuntimeError
            else type(error).__name__
        )
        raise DcapmError(
            f"model.weights: {path} does not hold this network's state_dict ({detail}). Pickled "
            "objects are never run: save it with torch.save(network.state_dict(), path)."
        ) from error
