"""What a model's tokenizer says about its ids."""

from functools import lru_cache
from typing import Any, NamedTuple

from torch import nn

ROLES = ("pad", "bos", "eos", "cls", "sep")


class Vocabulary(NamedTuple):
    special: list[int]  # tokens that frame a text. The unknown token stands for a word
    mask: int | None


def reads_text(network: nn.Module) -> bool:
    return getattr(network, "main_input_name", None) == "input_ids"


def vocabulary_of(model: Any, tokenizer: Any = None) -> Vocabulary:
    """From the tokenizer, or the one saved with the model; failing that, from the model itself."""
    model = _reader(model)
    if tokenizer is None:
        tokenizer = saved_tokenizer(model)
    source = getattr(model, "config", None) if tokenizer is None else tokenizer
    named = [getattr(source, f"{role}_token_id", None) for role in ROLES]
    special = {n for each in named for n in (each if isinstance(each, list) else [each])}
    if tokenizer is not None:
        special |= set(tokenizer.all_special_ids) - {
            tokenizer.unk_token_id,
            tokenizer.mask_token_id,
        }
    elif source is None:
        special |= {m.padding_idx for m in model.modules() if isinstance(m, nn.Embedding)}
    return Vocabulary(
        sorted(n for n in special if n is not None), getattr(source, "mask_token_id", None)
    )


def saved_tokenizer(model: nn.Module) -> Any:
    """None unless it is on this machine: explaining downloads nothing."""
    return _loaded(getattr(_reader(model), "name_or_path", ""))


def _reader(model: nn.Module) -> nn.Module:
    """The Hugging Face model, which may be in a user's wrapper."""
    return next(filter(reads_text, model.modules()), model)


@lru_cache(4)
def _loaded(name: str) -> Any:
    if not name:
        return None
    from transformers import AutoTokenizer

    try:
        found: Any = AutoTokenizer.from_pretrained(
            name, local_files_only=True, trust_remote_code=False
        )
    except Exception:  # each kind of tokenizer has its own errors
        return None
    return found if len(found) > len(found.all_special_ids) else None
