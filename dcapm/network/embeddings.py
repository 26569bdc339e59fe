"""A Hugging Face text classifier as a function of its word embeddings."""

from typing import Any

import torch
from torch import Tensor, nn

from dcapm.errors import DcapmError
from dcapm.network.hooks import frozen


def reads_text(network: nn.Module) -> bool:
    return getattr(network, "main_input_name", None) == "input_ids"


class OnEmbeddings(nn.Module):
    """Takes embeddings or token ids, and spends no work on padding that all texts share."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self._ignores_padding: bool | None = None
        if model.config.is_encoder_decoder:
            raise DcapmError(
                f"{type(model).__name__} needs token ids, so it cannot be explained on embeddings. "
                "Use an encoder such as BERT, or a decoder such as GPT-2."
            )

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
        ragged = bool(lengths.min() < lengths.max())
        if ragged and self._ignores_padding is None:
            self._ignores_padding = self._same_alone(inputs, mask)
        if not ragged or self._ignores_padding:
            return self._logits(inputs, mask)
        texts = enumerate(lengths.tolist())
        return torch.cat([self._logits(inputs[[i], :n], mask[[i], :n]) for i, n in texts])

    def _same_alone(self, inputs: Tensor, mask: Tensor) -> bool:
        """False for GPT-2, XLNet and others that read the last position even if it is padding."""
        length, row = mask.sum(1).min(0, keepdim=True)
        with frozen(self.model):
            padded = self._logits(inputs[row], mask[row])
            alone = self._logits(inputs[row, : int(length)], mask[row, : int(length)])
        coarse = torch.is_autocast_enabled(inputs.device.type)
        return bool((padded - alone).abs().max() <= (3e-2 if coarse else 1e-4) * alone.abs().max())

    def _logits(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        logits: Tensor = self.model(inputs_embeds=embeddings, attention_mask=mask).logits
        return logits
