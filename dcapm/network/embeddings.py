"""A model of token ids as a function of their embeddings.

It is called as its user calls it, with the ids and all its other inputs, because many models read
more from the ids than their embeddings. Only what its embedding layers give is replaced.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from dcapm.batch import Context
from dcapm.errors import DcapmError, cause, out_of_memory
from dcapm.network.hooks import frozen
from dcapm.network.routes import Routes, embed, find_routes, substituted
from dcapm.network.vocabulary import Vocabulary, vocabulary_of
from dcapm.objective import Reader, agree, continues_text

LAST_ONLY = {"logits_to_keep": 1, "use_cache": False}  # spares a language model work
MOST_WORDS = 4096  # to take a mean over


def reads_text(network: nn.Module) -> bool:
    return getattr(network, "main_input_name", None) == "input_ids"


class OnEmbeddings(nn.Module):
    """With a `tokenizer` the padding is ours, so each text's logits are those that it has alone."""

    def __init__(self, model: Any, tokenizer: Any = None) -> None:
        super().__init__()
        self.model, self.alone = model, tokenizer is not None
        self.routes: Routes = {}
        self.read = Reader()
        self._ignores_padding: bool | None = None
        if tokenizer is not None:
            self.vocabulary = vocabulary_of(model, tokenizer)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return vocabulary_of(self.model)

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
        arguments = context.arguments
        if self.continues:
            arguments |= {name: v for name, v in LAST_ONLY.items() if _names(self.model, name)}

        def whole(points: Tensor | None) -> Any:
            if context.ids is None:
                return self.model(inputs_embeds=points, **arguments)
            if points is None:
                return self.model(context.ids, **arguments)
            with substituted(self.model, self.routes, points, context.mask):
                return self.model(context.ids, **arguments)

        def call(points: Tensor | None) -> Any:
            return whole(points)[0][:, -1] if self.continues else whole(points)

        def tracked() -> Any:
            vectors = self._vectors(context.ids) if points is None else points
            return call(vectors.detach().requires_grad_())

        with _any_batch(self.model):
            return self.read(self.read.of(lambda: call(points), tracked), len(context))

    def embedded(self, context: Context) -> Tensor:
        """The vectors of its ids, once it is confirmed that they give the model's own logits."""
        lengths = context.mask.sum(1)
        texts = context[sorted({int(lengths.argmin()), int(lengths.argmax())})]
        # A decoder without a pad token takes no batch, so its user has only the texts alone.
        self.alone |= self.continues or (_lacks_pad(self.model) and len(context) > 1)
        if not self.routes:
            longest = context[[int(lengths.argmax())]]
            self._find_routes(_only(longest.mask, longest, None)[0] if self.continues else longest)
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
        return self._vectors(context.ids)

    def _find_routes(self, text: Context) -> None:
        ids: Any = text.ids
        # Words that surely have no other role, such as marking padding or the place to read.
        words = text.mask & ~self.special(text, ids) & (ids != ids.max()) & (ids != 0)
        inside = text.mask.cumsum(1)
        words &= (inside > 1) & (inside < inside.max()) & ((ids == ids.T).sum(0) == 1)
        swapped = int(words.sum()) > 1
        other = ids.masked_scatter(words, ids[words].roll(1))
        if not swapped:  # a short text: its highest id becomes a lower word's
            top = int(ids.max())
            lower = (
                n
                for n in (*range(top - 1, 0, -1)[:99], top + 1)
                if n not in self.vocabulary.special
            )
            other = ids.masked_fill(ids == top, next(lower, top + 2))
        try:
            routes = find_routes(self.model, partial(self.model, **text.arguments), ids, other)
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
                "these up, or a scripted model hides it. Other inputs must be float32 or float64."
            )
        self.routes = routes
        theirs = self._logits(text.replace(ids=other), None) if swapped else None
        if theirs is not None and not agree(
            theirs, self._logits(text, self._vectors(other)), theirs.element_size() < 4
        ):
            raise DcapmError(
                "The model reads its words in more ways than through nn.Embedding, or is random in "
                "eval mode. Explain a module that takes (embeddings, attention_mask)."
            )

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
        if self.routes:
            return embed(self.model, self.routes, ids)
        vectors: Tensor = self.model.get_input_embeddings()(ids)
        return vectors


def takes(model: nn.Module, keyword: str) -> bool:
    with suppress(ValueError):  # a scripted method has no signature
        given = inspect.signature(model.forward).parameters
        return keyword in given or any(each.kind is each.VAR_KEYWORD for each in given.values())
    return True


def _names(model: nn.Module, keyword: str) -> bool:
    return keyword in inspect.signature(model.forward).parameters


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


def _lacks_pad(model: nn.Module) -> bool:
    return reads_text(model) and getattr(model.config, "pad_token_id", 0) is None


@contextmanager
def _any_batch(model: Any) -> Iterator[None]:
    """With a pad token that never occurs, a decoder takes a batch and reads each last token."""
    if lacking := _lacks_pad(model):
        vars(model.config)["pad_token_id"] = -1
    try:
        yield
    finally:
        if lacking:
            vars(model.config)["pad_token_id"] = None
