"""The gradient of one lookup, and the sum of several by key."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from hotrow._tensors import keep_for_current_stream
from hotrow.table import Bags


@dataclass(frozen=True, eq=False)
class Selection:
    """Flat int64 keys, which `offsets` may cut into bags as in hotrow.Bags."""

    keys: Tensor
    offsets: Tensor | None = None
    pooling: Literal["sum", "mean"] = "sum"
    weights: Tensor | None = None

    def __len__(self) -> int:
        return len(self.keys) if self.offsets is None else len(self.offsets) - 1

    def bags(self) -> Bags | None:
        return None if self.offsets is None else Bags(self.offsets, self.pooling, self.weights)


@dataclass(frozen=True, eq=False)
class Contribution:
    """A gradient for each of a selection's outputs. No tensor in it is the caller's."""

    selection: Selection
    rows: Tensor

    def keep_for_current_stream(self) -> None:
        """Call it before PyTorch reads the tensors, since another stream may have made them."""
        selection = self.selection
        for tensor in (selection.keys, selection.offsets, selection.weights, self.rows):
            if tensor is not None:
                keep_for_current_stream(tensor)

    def by_key(self) -> Tensor:
        selection, rows = self.selection, self.rows
        if selection.offsets is None:
            return rows
        lengths = selection.offsets.diff()
        rows = rows / lengths.clamp(min=1)[:, None] if selection.pooling == "mean" else rows
        rows = rows.repeat_interleave(lengths, dim=0, output_size=len(selection.keys))
        return rows if selection.weights is None else rows * selection.weights[:, None]


def sum_by_key(contributions: list[Contribution]) -> Contribution:
    """Returns one contribution, whose keys are distinct and sorted."""
    device = contributions[0].rows.device
    for contribution in contributions:
        contribution.keep_for_current_stream()
    keys = torch.cat([contribution.selection.keys.to(device) for contribution in contributions])
    rows = torch.cat([contribution.by_key().to(device) for contribution in contributions])
    distinct, places = torch.unique(keys, return_inverse=True)
    # Unlike index_add, this adds in a fixed order on a GPU too.
    sums = torch.ops.aten.embedding_dense_backward(rows, places, len(distinct), -1, False)
    return Contribution(Selection(distinct), sums)
