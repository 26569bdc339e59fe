"""A table whose columns take several numbers each, as a category does: (N, columns, slots)."""

from collections.abc import Sequence

from torch import Tensor

from dcapm.features import Features, Mask


class Columns(Features):
    """A column is one feature: it is faded and removed whole, and has one value in a map."""

    @property
    def map_shape(self) -> tuple[int, ...]:
        return self.shape[0], 1

    def grouped(self, values: Tensor) -> Tensor:
        return values.reshape(len(values), self.shape[0], -1)

    def reported(self, attribution: Tensor) -> Tensor:
        return self.signed(attribution)

    def mask(self, like: Tensor, size: int | Sequence[int], share_tokens: bool = False) -> Mask:
        cells = Features(self.map_shape).mask(like, size)
        return Mask(cells.shape, lambda values: values.sum(2, keepdim=True), cells.up, cells.down)
