"""A model of token ids as a function of their embeddings.

It is called as its user calls it, with the ids and all its other inputs, because many models read
more from the ids than their embeddings. Only what its embedding layers give is replaced.
"""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from dcapm.batch import Context
from dcapm.errors import DcapmError, cause, out_of_memory
from dcapm.network.hooks import frozen, watching
from dcapm.network.kept import measured
from dcapm.network.routes import REMEDY, OtherIdsError, Routes, embed, find_routes, substituted
from dcapm.network.vocabulary import Vocabulary, vocabulary_of
from dcapm.network.vocabulary import reads_text as reads_text
from dcapm.network.wrappers import ChannelsLast, plainly
from dcapm.objective import Reader, agree, continues_text

LAST_ONLY = {"logits_to_keep": 1, "use_cache": False}  # spares a language model work
MOST_WORDS = 4096  # to take a mean over


class OnEmbeddings(nn.Module):
    """With a `tokenizer` the padding is ours, so each text's logits are those that it has alone."""

    def __init__(self, model: Any, tokenizer: Any = None) -> None:
        super().__init__()
        self.model, self.alone = model, tokenizer is not None
        self.routes: Routes = {}
        self.read = Reader()
        self._ignores_padding: bool | None = None
        self._reorders = False  # whether its embedding layers see the texts in another order
        if tokenizer is not None:
            self.vocabulary = vocabulary_of(model, tokenizer)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return vocabulary_of(self.model)

    @cached_property
    def _readers(self) -> list[str]:
        """The parts with a config that may lack a pad token: itself, or a classifier in it."""
        named = self.model.named_modules()
        readers = ((n, m) for n, m in named if not n or "ForSequence" in type(m).__name__)
        return [name for name, module in readers if reads_text(module)]

    def _without_pad(self) -> list[Any]:
        configs = (self.model.get_submodule(name).config for name in self._readers)
        return [config for config in configs if getattr(config, "pad_token_id", 0) is None]

    @property
    def continues(self) -> bool:
        """Whether its logits are those of the next token."""
        return continues_text(self.model) and not self.read.function

    def forward(
        self, inputs: Tensor, attention_mask: Tensor | None = None, context: Context | None = None
    ) -> Tensor:
        """Of embeddings, or in training of ids."""
        points = inputs if inputs.is_floating_point() else None
        if context is None:
            assert attention_mask is not None
            keywords = {"attention_mask": attention_mask.long()}
            context = Context(attention_mask != 0, inputs if points is None else None, keywords)
        mask, lengths = context.mask, context.mask.sum(1)
        if mask.all():
            return self._logits(context, points)
        # A user's function may count positions, and a next token follows the last one.
        plain = not (self.read.function or self.continues)
        on_the_right = plain and bool((mask[:, :-1] >= mask[:, 1:]).all())
        if on_the_right and self._ignores_padding is None:
            row = [int(lengths.argmin())]
            self._ignores_padding = self._same_alone(context[row], _at(points, row))
        if on_the_right and self._ignores_padding:  # so spend no work on what all texts share
            return self._logits(*_only(mask.any(0).expand_as(mask), context, points))
        if not (self.alone or self.continues):
            return self._logits(context, points)
        groups = [(lengths == length).nonzero()[:, 0] for length in lengths.unique()]
        parts = [self._logits(*_only(mask[g], context[g], _at(points, g))) for g in groups]
        return torch.cat(parts)[torch.cat(groups).argsort()]

    def _same_alone(self, text: Context, points: Tensor | None) -> bool:
        """False for XLNet and others that read the last position even if it is padding."""
        with frozen(self.model), suppress(RuntimeError, ValueError):  # it may need its length
            padded, alone = (
                self._logits(text, points),
                self._logits(*_only(text.mask, text, points)),
            )
            return agree(alone, padded, torch.is_autocast_enabled(padded.device.type))
        return False

    def _logits(self, context: Context, points: Tensor | None) -> Tensor:
        if len(context) == 1 or points is None:
            return self._pass(context, points)
        if not self._reorders:
            with suppress(OtherIdsError):
                return self._pass(context, points)
        # Equal ids may have different points, so only a text on its own is sure to get its own.
        self._reorders = True
        return torch.cat(list(map(self._pass, context.split(1), points.split(1))))

    def _on_ids(self, ids: Tensor, /, **arguments: Any) -> Any:
        first = next(iter(parameters(self.model).values()), None)
        if first and first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
            return self.model(input_ids=ids, **arguments)
        return self.model(ids, **arguments)

    def _pass(self, context: Context, points: Tensor | None) -> Tensor:
        arguments = context.arguments
        if self.continues:
            arguments |= {
                name: v for name, v in LAST_ONLY.items() if name in parameters(self.model)
            }

        def whole(points: Tensor | None) -> Any:
            if context.ids is None:
                return self.model(inputs_embeds=points, **arguments)
            if points is None:
                return self._on_ids(context.ids, **arguments)
            with substituted(self.model, self.routes, points, context.ids, context.mask):
                return self._on_ids(context.ids, **arguments)

        def call(points: Tensor | None) -> Any:
            return whole(points)[0][:, -1] if self.continues else whole(points)

        def tracked() -> Any:
            vectors = self._vectors(context.ids) if points is None else points
            return call(vectors.detach().requires_grad_())

        with _any_batch(self._without_pad()):
            return self.read(self.read.of(lambda: call(points), tracked), len(context))

    def embedded(self, context: Context) -> Tensor:
        """The vectors of its ids, once it is confirmed that they give the model's own logits."""
        lengths = context.mask.sum(1)
        texts = context[sorted({int(lengths.argmin()), int(lengths.argmax())})]
        # A decoder without a pad token takes no batch, so its user has only the texts alone.
        self.alone |= self.continues or (bool(self._without_pad()) and len(context) > 1)
        sure = False
        if not self.routes:
            words = (context.mask & ~self.special(context, context.mask)).sum(1)
            text = context[[int(words.argmax())]]
            text = _only(text.mask, text, None)[0] if self.continues else text
            key, find = ("routes", *context.arguments), partial(self._find_routes, text)
            # A function of the user's may read what the model's own logits do not.
            self.routes, sure = (
                find() if self.read.function else measured(self.model, key, find, itemgetter(1))
            )
        if not (sure and len(context) == 1 and context.mask.all()):  # or the search has shown it
            self._confirm(texts)
        return self._vectors(context.ids)

    def _confirm(self, texts: Context) -> None:
        own = [
            self._logits(*(_only(t.mask, t, None) if self.alone else (t, None)))
            for t in texts.split(1)
        ]
        ours = self(self._vectors(texts.ids), context=texts)
        if not agree(torch.cat(own), ours, ours.element_size() < 4):
            raise DcapmError(
                "The model gives other logits on the embeddings of these ids than on the ids. It "
                "may be random in eval mode, or let the texts of a batch affect each other."
            )

    def _find_routes(self, text: Context) -> tuple[Routes, bool]:
        """And whether the text had the words to show that they give the model's own logits."""
        ids: Any = text.ids
        # Words that surely have no other role, such as marking padding or the place to read.
        plain = text.mask & ~self.special(text, ids)
        words = plain & (ids != ids.max()) & (ids != 0)
        inside = text.mask.cumsum(1)
        words &= (inside > 1) & (inside < inside.max()) & ((ids == ids.T).sum(0) == 1)
        swapped = int(words.sum()) > 1
        other = ids.masked_scatter(words, ids[words].roll(1))
        if not swapped:  # a short text: its highest id becomes a lower word's
            top = int(ids.max())
            tables = (m for m in self.model.modules() if isinstance(m, nn.Embedding))
            spare = 0 if top and any(len(m.weight) == top + 1 for m in tables) else top + 1
            lower = (
                n
                for n in (*range(top - 1, 0, -1)[:99], spare, top + 1)
                if n not in self.vocabulary.special
            )
            other = ids.masked_fill(ids == top, next(lower, top + 2))
        try:
            routes = find_routes(
                self.model, partial(self._on_ids, **text.arguments), ids, other, plain
            )
        except (TypeError, IndexError, RuntimeError) as error:
            if out_of_memory(error):
                raise
            names = ", ".join(["ids", *(f"{name}=..." for name in text.arguments)])
            raise DcapmError(
                f"Calling model({names}) failed ({cause(error)}). Give its inputs as a dict, "
                '{"input_ids": ids, ...}. Inputs that are no token ids must be float32 or float64.'
            ) from error
        if not routes:
            raise DcapmError(
                "Whole numbers are taken as token ids, and no nn.Embedding of the model looks "
                "these up, or a scripted, traced or exported model hides it. Other inputs must be "
                "float32 or float64."
            )
        self.routes = routes
        theirs = self._logits(text.replace(ids=other), None) if swapped else None
        if theirs is not None and not agree(
            theirs, self._logits(text, self._vectors(other)), theirs.element_size() < 4
        ):
            raise DcapmError(
                "The model reads its words in more ways than through nn.Embedding, or is random in "
                f"eval mode. {REMEDY}"
            )
        # A sort may swap texts of one length, which no pass shows while their ids are equal.
        if not reads_text(self.model):
            pair = text[[0, 0]].replace(ids=torch.cat([ids, other]))
            with suppress(RuntimeError, ValueError):  # it may take only the user's batch
                self._logits(pair, self._vectors(pair.ids))
        return routes, swapped

    def special(self, context: Context, points: Tensor) -> Tensor:
        """(N, T): true for the tokenizer's special tokens."""
        special = torch.tensor(self.vocabulary.special, dtype=torch.long).to(context.mask.device)
        if context.ids is not None:
            return torch.isin(context.ids, special)
        found = torch.zeros_like(context.mask)
        for vector in self._vectors(special):
            found |= (points == vector).all(2)
        return found

    def neutral(self, device: torch.device) -> Tensor:
        """A vector for no word in particular: the mask token's, or the mean word at a usual length.

        Zero is none. A normalisation divides by a vector's length, so gradients explode near it.
        """
        if self.vocabulary.mask is not None:
            return self._vectors(torch.tensor([self.vocabulary.mask]).to(device))[0]
        layers = [self.model.get_submodule(route.table) for route in self.routes.values()]
        count = min(len(layer.weight) for layer in layers or [self.model.get_input_embeddings()])
        words = self._vectors(torch.arange(0, count, -(-count // MOST_WORDS)).to(device)).float()
        return nn.functional.normalize(words.mean(0), dim=0) * words.norm(dim=1).median()

    def _vectors(self, ids: Any) -> Tensor:
        if self.routes and ids.ndim == 1:  # a layer of the user's own may need a batch
            return self._vectors(ids[:, None])[:, 0]
        if self.routes:
            return embed(self.model, self.routes, ids)
        vectors: Tensor = self.model.get_input_embeddings()(ids)
        return vectors


def inside(network: nn.Module) -> nn.Module:
    """The user's model, without our wrapper."""
    model: nn.Module = (
        network.model if isinstance(network, OnEmbeddings | ChannelsLast) else network
    )
    return model


def parameters(model: nn.Module) -> Mapping[str, inspect.Parameter]:
    with suppress(ValueError):  # a scripted method has no signature
        return inspect.signature(model.forward).parameters
    return {}


def takes(model: nn.Module, keyword: str) -> bool:
    given = parameters(model)
    return not given or keyword in given or any(p.kind is p.VAR_KEYWORD for p in given.values())


def looks_up(model: Any, ids: Tensor, arguments: Mapping[str, Any]) -> bool:
    """Whether a module that offers its embedding layer calls that itself, when given ids."""
    layer, calls = model.get_input_embeddings(), []
    mask = {"attention_mask": torch.ones_like(ids)} if takes(model, "attention_mask") else {}
    layers = layer.modules() if isinstance(layer, nn.Module) else []
    home = next(model.parameters(), ids).device
    named = tree_map_only(Tensor, lambda value: value.to(home), {**mask, **arguments})
    # One that takes embeddings may fail on ids in any way.
    with watching(layers, lambda *_: calls.append(True)), plainly(), suppress(Exception):
        model(ids.to(home), **named)
    return bool(calls)


def _at(points: Tensor | None, rows: Any) -> Tensor | None:
    return None if points is None else points[rows]


def _only(kept: Tensor, context: Context, points: Tensor | None) -> tuple[Context, Any]:
    """At the `kept` positions (N, T), of which each text has equally many."""

    def cut(values: Any) -> Any:
        by_token = isinstance(values, Tensor) and values.shape[:2] == kept.shape
        return values[kept].unflatten(0, (len(kept), -1)) if by_token else values

    keywords = {name: cut(value) for name, value in context.keywords.items()}
    return context.replace(mask=cut(context.mask), ids=cut(context.ids), keywords=keywords), cut(
        points
    )


@contextmanager
def _any_batch(lacking: list[Any]) -> Iterator[None]:
    """With a pad token that never occurs, a decoder takes a batch and reads each last token."""
    for config in lacking:
        vars(config)["pad_token_id"] = -1
    try:
        yield
    finally:
        for config in lacking:
            vars(config)["pad_token_id"] = None
