"""Copies of a whole table's rows or optimizer state, and putting such copies back.

Only the caller's own process takes part in these. _state_dict.py has what the ranks do together.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hotrow.errors import InvalidArgument, OutOfMemory
from hotrow.table import Table

_FLOATS_PER_CALL = 2**24

# A long operation calls this between its calls to the table.
Progress = Callable[[], None]
_Chunks = Iterable[tuple[NDArray[np.int64], NDArray[np.float32]]]


@dataclass(frozen=True, eq=False)
class Records:
    """Distinct ids in rising order, and a row of finite floats for each."""

    ids: NDArray[np.int64]
    values: NDArray[np.float32]

    @staticmethod
    def scanned(chunks: _Chunks, width: int) -> Records:
        """Joins a scan's chunks. If there are none, the empty values have `width` columns."""
        listed = list(chunks) or [(np.empty(0, np.int64), np.empty((0, width), np.float32))]
        ids, values = (np.concatenate(each) for each in zip(*listed, strict=True))
        del listed
        # A row that is evicted and made again during a scan may be seen twice.
        ids, places = np.unique(ids, return_index=True)
        return Records(ids, values[places])

    @staticmethod
    def checked(ids: object, values: object, what: str) -> Records:
        """Checks and sorts a caller's tensors. The result may share their memory."""
        if not isinstance(ids, Tensor) or ids.dtype != torch.int64 or ids.dim() != 1:
            raise InvalidArgument(f"{what} must come with ids in a 1-D tensor of int64")
        if not isinstance(values, Tensor) or values.dim() != 2 or len(values) != len(ids):
            raise InvalidArgument(f"{what} must be a matrix with a row for each of {len(ids)} ids")
        keys, floats = ids.numpy(force=True), values.float().numpy(force=True)
        if not np.isfinite(floats).all():
            raise InvalidArgument(f"{what} must not hold NaN or Inf")
        if (keys[1:] > keys[:-1]).all():
            return Records(keys, floats)
        distinct, places = np.unique(keys, return_index=True)
        if len(distinct) != len(keys):
            raise InvalidArgument(f"{what} must not repeat an id")
        return Records(distinct, floats[places])

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def tensors(self) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(self.ids), torch.from_numpy(self.values)

    def has(self, keys: NDArray[np.int64]) -> NDArray[np.bool_]:
        found = self.ids.searchsorted(keys, "right") > self.ids.searchsorted(keys, "left")
        return np.asarray(found)

    def checksum(self) -> int:
        return zlib.crc32(self.values.tobytes(), zlib.crc32(self.ids.tobytes()))

    def contradicts(self, chunks: _Chunks) -> bool:
        """Whether the chunks give one of these ids other values."""
        for keys, values in chunks:
            is_common = self.has(keys)
            if (self.values[self.ids.searchsorted(keys[is_common])] != values[is_common]).any():
                return True
        return False

    def chunks(self, progress: Progress) -> _Chunks:
        for some in _slices(len(self.ids), self.width):
            yield self.ids[some], self.values[some]
            progress()


def rows_part(table: str) -> str:
    """Returns the name under which HalfLoaded tracks the table's rows."""
    return f"the rows of table '{table}'"


def state_part(table: str) -> str:
    return f"the optimizer state of table '{table}'"


def replace_rows(table: Table, rows: Records, progress: Progress) -> None:
    """Leaves only these rows in the table. Their optimizer state and the step count stay."""
    steps, states = table.stats().steps, []
    for keys, state in table.scan_state():
        if state.shape[1] == 0:
            break
        is_kept = rows.has(keys)
        states.append((keys[is_kept], state[is_kept]))
        progress()
    table.clear()
    table.set_steps(steps)
    for keys, values in rows.chunks(progress):
        table.assign(keys, values)
    for keys, state in states:
        table.assign_state(keys, state)
        progress()
    _require_rows(table, len(rows.ids))


def replace_state(table: Table, state: Records | None, steps: int, progress: Progress) -> None:
    """Sets the optimizer state, which starts afresh for rows that `state` lacks. Weights stay."""
    for keys, old in table.scan_state():
        if old.shape[1] == 0:
            break
        table.assign_state(keys if state is None else keys[~state.has(keys)], None)
        progress()
    for keys, values in [] if state is None else state.chunks(progress):
        table.assign_state(keys, values)
    table.set_steps(steps)


def replace_with_matrix(table: Table, matrix: Tensor, progress: Progress) -> None:
    """Makes the table like a new one in which id i has been given row i."""
    slices = list(_slices(len(matrix), table.dim))
    if not all(matrix[some].isfinite().all() for some in slices):
        raise InvalidArgument(f"table '{table.name}': embeddings hold NaN or Inf")
    # Processes that use the same frozen matrix can then share its table.
    if _holds_matrix(table, matrix, progress):
        return
    table.clear()
    table.reserve(len(matrix))
    for some in slices:
        table.assign(np.arange(some.start, some.stop), matrix[some].cpu())
        progress()
    _require_rows(table, len(matrix))


def _require_rows(table: Table, count: int) -> None:
    """A table that evicts takes any number of rows, and keeps only those that fit."""
    if (kept := len(table)) < count:
        raise OutOfMemory(f"table '{table.name}' had room for only {kept:,} of {count:,} rows")


def _holds_matrix(table: Table, matrix: Tensor, progress: Progress) -> bool:
    stats = table.stats()
    if stats.steps != 0 or stats.rows != len(matrix):
        return False
    for keys, rows in table.scan():
        if np.min(keys) < 0 or np.max(keys) >= len(matrix):
            return False
        if not torch.equal(matrix[torch.from_numpy(keys)].float().cpu(), torch.from_numpy(rows)):
            return False
        progress()
    return True


def _slices(count: int, width: int) -> Iterator[slice]:
    most = _FLOATS_PER_CALL // max(width, 1)
    return (slice(first, min(first + most, count)) for first in range(0, count, most))
