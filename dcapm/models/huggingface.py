"""A Hugging Face classifier of texts or pictures, by hub id or local folder."""

import os
from collections.abc import Sequence
from typing import Annotated, Any

from PIL import Image

from dcapm.batch import Normalisation
from dcapm.errors import DcapmError
from dcapm.features import KINDS, Kind
from dcapm.models import Model, loading
from dcapm.models.encoders import PictureEncoder, TextEncoder
from dcapm.network.embeddings import OnEmbeddings
from dcapm.options import Range

FINE_TUNE = " For IMDB, model=bert_base fine-tunes a BERT itself, and model=distilbert is small."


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
    auto: Any = getattr(
        transformers, f"AutoModelFor{'Sequence' if text else 'Image'}Classification"
    )
    changes = {"num_labels": len(classes), "ignore_mismatched_sizes": True} if classes else {}
    with loading(checkpoint, FINE_TUNE if text else ""):
        network, report = auto.from_pretrained(
            name, dtype="float32", trust_remote_code=False, output_loading_info=True, **changes
        )
        encoder = _text_encoder(name, max_tokens, network) if text else _picture_encoder(name)
    if report["missing_keys"] and not classes:
        raise DcapmError(
            f"{checkpoint!r} is no classifier: it lacks {min(report['missing_keys'])}, "
            "so its answers would be random. Name a fine-tuned checkpoint."
        )
    labels = sorted(network.config.id2label.items())
    names = [label.removeprefix("LABEL_") for _, label in labels]
    design = network.config.to_diff_dict()
    design = {key: str(v) for key, v in design.items() if key != "transformers_version"}
    head = "score" if hasattr(network, "score") else "classifier"
    if text:
        network, head = OnEmbeddings(network, vars(encoder)["tokenizer"]), f"model.{head}"
    return Model(network, encoder, classes or names, head, design)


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


def _picture_encoder(name: str) -> PictureEncoder:
    from transformers import AutoImageProcessor

    processor: Any = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    # Processors state their size and scaling in many ways, so read both off what they do.
    black, white = (
        processor(Image.new("RGB", (512, 512), colour), return_tensors="pt")["pixel_values"][0]
        for colour in ("black", "white")
    )
    height, width = black.shape[1:]
    low, high = (picture[:, height // 2, width // 2].double() for picture in (black, white))
    mean, std = (tuple(round(v, 6) for v in (part / (high - low)).tolist()) for part in (-low, 1))
    resampling = Image.Resampling(getattr(processor, "resample", Image.Resampling.BILINEAR))
    return PictureEncoder(height, width, resampling.name.lower(), Normalisation(mean, std))
