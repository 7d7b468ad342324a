"""The gradient of one call's features, and the sum of a table's gradients by key."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from hotrow import _native
from hotrow._tensors import keep_for_current_stream
from hotrow.table import Table
from hotrow.torch._selection import Selection

Pooling = Literal["sum", "mean"]
# These are in the order of hotrow::Precision.
DTYPES = (torch.float32, torch.float16, torch.bfloat16)

# Older versions of PyTorch cannot give the address of shared memory without copying it.
_CAN_COPY_ON_WRITE = hasattr(Tensor, "const_data_ptr")
_address = getattr(Tensor, "const_data_ptr", Tensor.data_ptr)
# A write copies all of a tensor's storage, so that may be at most this many times its size.
_MOST_STORAGE = 4


class FeatureList:
    """The table and pooling of each of a call's features.

    Sets of tables are masks, in which bit n stands for the client's table with that number.
    """

    def __init__(self, features: Sequence[tuple[Table, Pooling, int]]) -> None:
        self.features = features
        self.bits = [1 << number for *_, number in features]
        self.tables = sum(set(self.bits))
        self.native = _native.list_features(
            [(table._native, pooling, number) for table, pooling, number in features]
        )


def native_mask(tables: int) -> bytes:
    return tables.to_bytes((tables.bit_length() + 7) // 8, "little")


def native_rows(rows: Tensor) -> Any:
    """A matrix has the features side by side, and any other tensor each one's rows in turn."""
    size, stride = rows.numel(), 0
    if rows.dim() == 2:
        count, width = rows.shape
        stride = rows.stride(0) if count > 1 else width
        size = (count - 1) * stride + width if count != 0 else 0
    return (_address(rows), size), stride, DTYPES.index(rows.dtype)


def private_copy(rows: Tensor) -> Tensor:
    """Returns a copy with packed rows. On the host it is made only if the original is written to.

    Autograd may give a gradient's memory to a dense `grad` too, or have it from the caller.
    """
    has_packed_rows = rows.stride(-1) == 1 and (rows.dim() == 1 or rows.stride(0) >= rows.shape[1])
    if _CAN_COPY_ON_WRITE and rows.is_cpu and has_packed_rows:
        storage = rows.untyped_storage()
        # One that NumPy shares is not resizable, and PyTorch refuses one that it did not allocate.
        if storage.resizable() and storage.nbytes() <= _MOST_STORAGE * rows.nbytes:
            with contextlib.suppress(RuntimeError):
                return torch._lazy_clone(rows)
    return rows.clone(memory_format=torch.contiguous_format)


@dataclass(frozen=True, eq=False)
class KeyedRows:
    """A gradient in floats for each of one table's keys. No tensor in it is the caller's."""

    keys: Tensor
    rows: Tensor

    def keep_for_current_stream(self) -> None:
        """Call it before PyTorch reads the tensors, since another stream may have made them."""
        keep_for_current_stream(self.keys)
        keep_for_current_stream(self.rows)


@dataclass(eq=False)
class Contribution:
    """The gradient of a call's output. No tensor in it is the caller's."""

    features: FeatureList
    selection: Selection
    rows: Tensor
    # The tables that have yet to take their part of it.
    tables: int

    @staticmethod
    def of(table: FeatureList, gradient: KeyedRows) -> Contribution:
        keys, count = gradient.keys, len(gradient.keys)
        places = torch.tensor([[0, count, -1, count, 0]], device="cpu")
        selection = Selection(keys, keys[:0], gradient.rows.new_empty(0), places)
        return Contribution(table, selection, gradient.rows, table.tables)

    def keep_for_current_stream(self) -> None:
        self.selection.keep_for_current_stream()
        keep_for_current_stream(self.rows)

    def by_key(self, number: int) -> Iterator[KeyedRows]:
        """Yields the gradient of each feature that has the table with this number."""
        self.keep_for_current_stream()
        keys, offsets, weights, places = self.selection
        start = 0
        for (table, pooling, own), place in zip(
            self.features.features, places.tolist(), strict=True
        ):
            first_key, key_count, first_bag, row_count, _ = place
            size = table.dim * (row_count if self.rows.dim() == 1 else 1)
            start += size
            if own != number:
                continue
            rows = self.rows[..., start - size : start].float().reshape(row_count, table.dim)
            if first_bag >= 0:
                lengths = offsets[first_bag : first_bag + row_count + 1].diff()
                rows = rows / lengths.clamp(min=1)[:, None] if pooling == "mean" else rows
                rows = rows.repeat_interleave(lengths, dim=0, output_size=key_count)
            some = slice(first_key, first_key + key_count)
            yield KeyedRows(keys[some], rows * weights[some, None] if len(weights) else rows)


def sum_by_key(gradients: list[KeyedRows]) -> KeyedRows:
    """Returns one gradient, whose keys are distinct and sorted."""
    device = gradients[0].rows.device
    for gradient in gradients:
        gradient.keep_for_current_stream()
    keys = torch.cat([gradient.keys.to(device) for gradient in gradients])
    rows = torch.cat([gradient.rows.to(device) for gradient in gradients])
    distinct, places = torch.unique(keys, return_inverse=True)
    # Unlike index_add, this adds in a fixed order on a GPU too.
    sums = torch.ops.aten.embedding_dense_backward(rows, places, len(distinct), -1, False)
    return KeyedRows(distinct, sums)
