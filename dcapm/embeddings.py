"""A Hugging Face text classifier as a function of its word embeddings."""

from typing import Any

import torch
from torch import Tensor, nn


def reads_text(network: nn.Module) -> bool:
    return getattr(network, "main_input_name", None) == "input_ids"


class OnEmbeddings(nn.Module):
    """Takes embeddings or token ids, and spends no work on padding that all texts share."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        # Given embeddings, a decoder such as GPT-2 reads its last position even if that is
        # padding. Transformers names the head of every such classifier `score`.
        self.ignores_padding = not hasattr(model, "score")

    def get_input_embeddings(self) -> nn.Module:
        embeddings: nn.Module = self.model.get_input_embeddings()
        return embeddings

    def forward(self, inputs: Tensor, attention_mask: Tensor) -> Tensor:
        if not inputs.is_floating_point():
            inputs = self.get_input_embeddings()(inputs)
        # Real tokens go first, so that padding on the left does not shift their positions.
        lengths = attention_mask.sum(1)
        order = attention_mask.long().argsort(dim=1, descending=True, stable=True)
        order = order[:, : int(lengths.max())]
        inputs = inputs.gather(1, order[..., None].expand(-1, -1, inputs.shape[2]))
        mask = attention_mask.gather(1, order).long()
        if self.ignores_padding:
            return self._logits(inputs, mask)
        texts = enumerate(lengths.tolist())
        return torch.cat([self._logits(inputs[[i], :n], mask[[i], :n]) for i, n in texts])

    def _logits(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        logits: Tensor = self.model(inputs_embeds=embeddings, attention_mask=mask).logits
        return logits
