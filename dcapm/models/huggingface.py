"""A Hugging Face classifier or language model, by hub id or local folder."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any

import torch
from PIL import Image
from torch import Tensor

from dcapm.batch import Normalisation
from dcapm.errors import DcapmError, cause
from dcapm.features import KINDS, Kind
from dcapm.models import Model, loading, recolour
from dcapm.models.encoders import PictureEncoder, TextEncoder
from dcapm.names import NextTokens
from dcapm.network.embeddings import OnEmbeddings
from dcapm.network.hooks import frozen
from dcapm.objective import CAUSAL, agree, continues_text, output_of
from dcapm.options import Range

FINE_TUNE = " For IMDB, model=bert_base fine-tunes a BERT itself, and model=distilbert is small."
# Left to right, top to bottom. No two are alike under a swap of channels.
QUARTERS = ((200, 90, 30), (20, 160, 240), (120, 230, 60), (70, 10, 140))


def load(
    kind: Kind,
    classes: Sequence[str] | None,
    *,
    checkpoint: str,
    max_tokens: Annotated[int, Range(3, 8192)],
) -> Model:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    name, text = os.path.expanduser(checkpoint), KINDS[kind].padded
    task = "SequenceClassification" if text else "ImageClassification"
    changes = {"num_labels": len(classes), "ignore_mismatched_sizes": True} if classes else {}
    with loading(checkpoint, FINE_TUNE if text else ""):
        saved = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if (
            text
            and not classes
            and any(each.endswith(CAUSAL) for each in saved.architectures or ())
        ):
            task = "CausalLM"
        auto: Any = getattr(transformers, f"AutoModelFor{task}")
        network, report = auto.from_pretrained(
            name, dtype="float32", trust_remote_code=False, output_loading_info=True, **changes
        )
        encoder, mix = (
            (_text_encoder(name, max_tokens, network), None)
            if text
            else _preprocessing(name, network.config)
        )
    if report["missing_keys"] and not classes:
        raise DcapmError(
            f"{checkpoint!r} is no classifier: it lacks {min(report['missing_keys'])}, "
            "so its answers would be random. Name a fine-tuned checkpoint."
        )
    labels = sorted(network.config.id2label.items())
    names: Sequence[str] = [label.removeprefix("LABEL_") for _, label in labels]
    design = network.config.to_diff_dict()
    design = {key: str(v) for key, v in design.items() if key != "transformers_version"}
    if mix is not None:
        recolour(network, mix)
        design["recoloured"] = str(mix.tolist())
    lacking = [
        layer
        for path, layer in network.named_modules()
        if (own := dict(layer.named_parameters(path))) and own.keys() <= set(report["missing_keys"])
    ]
    head = "score" if hasattr(network, "score") else "classifier"
    output = output_of(network)
    if isinstance(encoder, TextEncoder):
        if continues_text(network):
            names = NextTokens(encoder.tokenizer)
        elif not classes and _reads_ids(network, encoder):
            design["called"] = "on ids"  # format 1 called it on embeddings, which gave other logits
        network, head = OnEmbeddings(network, encoder.tokenizer), f"model.{head}"
    return Model(network, encoder, classes or names, head, design, lacking=lacking, output=output)


def _reads_ids(network: Any, encoder: TextEncoder) -> bool:
    """Whether it takes more from the ids than their embeddings, as some decoders do."""
    ids, real, *_ = encoder.probe()
    with frozen(network), suppress(Exception):  # it may not take embeddings at all
        vectors = network.get_input_embeddings()(ids := ids[real][None])
        return not agree(network(ids).logits, network(inputs_embeds=vectors).logits)
    return True


def _text_encoder(name: str, max_tokens: int, network: Any) -> TextEncoder:
    from transformers import AutoTokenizer

    tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise DcapmError(f"{name!r} has no vocabulary: save the tokenizer beside the model.")
    limits = (tokenizer.model_max_length, getattr(network.config, "max_position_embeddings", 0))
    most = min(limit for limit in limits if limit > 0)
    if max_tokens > most:
        raise DcapmError(f"model.max_tokens is {max_tokens}, but {name!r} takes at most {most}.")
    return TextEncoder(
        tokenizer, max_tokens, next(network.get_input_embeddings().parameters()).shape[1]
    )


def _preprocessing(name: str, config: Any) -> tuple[PictureEncoder, Tensor | None]:
    """An encoder that does what the processor does, and any mix of its channels (`recolour`)."""
    from transformers import AutoImageProcessor

    processor: Any = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    side = 512 if getattr(processor, "do_resize", True) else getattr(config, "image_size", 512)
    size = (side, side) if isinstance(side, int) else tuple(side)[::-1]
    mode = "L" if getattr(config, "num_channels", 3) == 1 else "RGB"

    def processed(*quarters: tuple[int, ...]) -> Tensor:
        picture = Image.frombytes("RGB", (2, 2), bytes(v for colour in quarters for v in colour))
        picture = picture.resize(size, Image.Resampling.NEAREST).convert(mode)
        found: Tensor = processor(picture, return_tensors="pt")["pixel_values"][0]
        return found.double()

    try:
        height, width, normalisation, mix = _measured(processed)
        if len(mix) != getattr(config, "num_channels", len(mix)):
            raise ValueError(f"it gives {len(mix)} channels, and the model takes another number")
    except (KeyError, ValueError, RuntimeError) as error:
        raise DcapmError(
            f"dcapm cannot prepare pictures as the processor of {name!r} does ({cause(error)}). "
            "Put those steps in a module's forward and use model=module, or pass dcapm.explain "
            "what the processor returns."
        ) from error
    # A timm checkpoint's processor has a name where the others have Pillow's number.
    resampling = getattr(processor, "data_config", {}).get("interpolation")
    resampling = resampling or Image.Resampling(getattr(processor, "resample", 2)).name.lower()
    plain = torch.equal(mix, torch.eye(3, 4, dtype=mix.dtype))
    return PictureEncoder(height, width, resampling, normalisation), None if plain else mix


def _measured(processed: Callable[..., Tensor]) -> tuple[int, int, Normalisation, Tensor]:
    """Processors state their size, scale and channels in many ways, so read them off what they do.

    `processed` takes the colours of a picture's four quarters.
    """
    flat = [(0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 255, 0), (0, 0, 255)]
    pictures = torch.stack([processed(*[colour] * 4) for colour in flat])
    if pictures.ndim != 4:
        raise ValueError("it does not give channels, rows and columns")
    height, width = pictures.shape[2:]
    black, white, *primaries = pictures[:, :, height // 2, width // 2]
    slopes = torch.stack(primaries, 1) - black[:, None]
    # Each of red, green and blue is scaled like the channel that it moves most.
    nearest = slopes.abs().argmax(0)
    low, span = black[nearest], (white - black)[nearest]
    mean, std = (tuple(round(v, 6) for v in p.tolist()) for p in (-low / span, 1 / span.abs()))
    mix = torch.cat([slopes / span.abs(), (black - slopes @ (low / span))[:, None]], 1)
    mix = mix.round(decimals=3) + 0  # no negative zeros

    # A crop, which we leave out, does not move the quarters' borders.
    top, left = (height - 1) // 4, (width - 1) // 4
    theirs = processed(*QUARTERS)[:, [top, -1 - top]][:, :, [left, -1 - left]].flatten(1)
    ours = (torch.tensor(QUARTERS) / 255 - torch.tensor(mean)) / torch.tensor(std)
    gap = (mix[:, :3] @ ours.T.double() + mix[:, 3:] - theirs).abs()
    if not (gap <= (white - black).abs()[:, None] * 2 / 255).all():
        raise ValueError("it does more than resize, mix the channels and scale them")
    return height, width, Normalisation(mean, std), mix
