"""The average of the workers' gradients, of which each worker holds a share.

Each key belongs to one reader. The others send it their sums for that key, and it adds them in
the order of their ranks. So a worker sends at most its own rows, and receives about as many.
"""

from __future__ import annotations

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from hotrow._tensors import keep_for_current_stream
from hotrow.errors import InvalidArgument
from hotrow.torch._contributions import KeyedRows, sum_by_key
from hotrow.torch._readers import Readers

# The readers exchange the norms of these orders in advance. The last is the largest magnitude,
# which also tells whether all the values are finite.
_USUAL_ORDERS = (1.0, 2.0, math.inf)
# An odd number whose bits look random: 2**64 divided by the golden ratio, as an int64.
_KEY_MULTIPLIER = 0x9E3779B97F4A7C15 - 2**64
_HEAD_SIZE_BYTES = 8

# Keys, and a row for each, on the host.
_Rows = tuple[np.ndarray, np.ndarray]


@dataclass(eq=False)
class GradientShare:
    """One worker's view of a table's averaged gradient, with a row for each key in sorted order.

    It holds only this worker's rows until whole() is called, and all of them from then on.
    """

    name: str
    # The number of rows that all the readers have together.
    count: int
    readers: Readers
    # This worker's keys, which are sorted.
    _keys: Tensor
    _rows: Tensor
    # The whole gradient's norms of the usual orders as float64, while they are known.
    _norms: Tensor | None
    # Where this worker's keys are among all, once `_rows` is whole.
    _places: Tensor | None = None

    @property
    def is_whole(self) -> bool:
        return self._places is not None

    @property
    def held(self) -> Tensor:
        """The rows that this worker holds, to be read on the current stream."""
        keep_for_current_stream(self._rows)
        return self._rows

    def own(self) -> KeyedRows:
        """Returns the rows that this worker has to push."""
        for tensor in (self._keys, self._places):
            if tensor is not None:
                keep_for_current_stream(tensor)
        rows = self.held if self._places is None else self.held[self._places]
        return KeyedRows(self._keys, rows)

    def is_known_to_be_zero(self) -> bool:
        if self.is_whole:
            return not self.held.any()
        largest = self.known_norm(math.inf)
        return largest is not None and not largest.any()

    def known_norm(self, order: float) -> Tensor | None:
        """Returns the whole gradient's norm as float64, if that needs no other reader."""
        if self._norms is None or order not in _USUAL_ORDERS:
            return None
        keep_for_current_stream(self._norms)
        return self._norms[_USUAL_ORDERS.index(order)]

    def scale(self, operation: Callable[[Tensor], object]) -> None:
        """`operation` multiplies or divides a tensor by one number, in place."""
        operation(self.held)
        if self._norms is not None:
            keep_for_current_stream(self._norms)
            operation(norms := self._norms.clone())
            # The rows are float32, so they have overflowed if their largest does as a float32.
            largest = norms.abs_()[-1].float()
            self._norms = norms.where(largest.isfinite(), largest)

    def change(self, operation: Callable[[Tensor], object]) -> None:
        """`operation` changes each of a tensor's values in place, whatever its position."""
        operation(self.held)
        self._norms = None

    def zero(self) -> None:
        self.held.zero_()
        self._norms = self._rows.new_zeros(len(_USUAL_ORDERS), dtype=torch.float64)

    def whole(self) -> Tensor:
        """Returns all the rows, which the caller may change. The first call needs every reader."""
        if self._places is None:
            message = _pack({self.name: _on_host(self.own())})
            values = self.readers.gather(f"this use of the grad of table '{self.name}'", message)
            parts = [_unpack(value)[self.name] for value in values]
            start = sum(len(keys) for keys, _ in parts[: self.readers.place])
            # The rows outlive any inference mode that the caller is in.
            with torch.inference_mode(False):
                keys, rows = _joined(parts, self._rows.device)
                order = keys.argsort()
                self._rows, self._norms = rows[order], None
                self._places = order.argsort()[start : start + len(self._keys)]
        return self.held

    def with_rows(self, rows: Tensor) -> GradientShare:
        """Returns a share of a copy of `rows`, which has the shape of the whole gradient."""
        copied = torch.empty_like(self.whole()).copy_(rows.detach())
        return replace(self, _rows=copied)


def share_out(
    readers: Readers,
    sums: Mapping[str, KeyedRows],
    devices: Mapping[str, torch.device],
    divisor: int,
) -> dict[str, GradientShare]:
    """Returns this worker's share of each table that any reader has used. All of them call it.

    `sums` has this worker's gradients, with distinct keys. `devices` has all its tables.
    """
    split = {name: _split_by_reader(each, len(readers)) for name, each in sums.items()}
    messages = [
        _pack({name: parts[place] for name, parts in split.items()})
        for place in range(len(readers))
    ]
    received: dict[str, list[_Rows]] = defaultdict(list)
    for message in readers.exchange(messages):
        for name, part in _unpack(message).items():
            received[name].append(part)
    if not received:
        return {}

    # Every message names all its sender's tables, so the readers have the same list of them.
    own = {}
    for name, parts in received.items():
        keys, rows = _joined(parts, devices.get(name, torch.device("cpu")))
        joined = KeyedRows(keys, rows)
        own[name] = sum_by_key([joined]) if len(keys) != 0 else joined
        own[name].rows.div_(divisor)
    summary = _summarize([each.rows for each in own.values()], _USUAL_ORDERS)
    counts, norms = _merge(readers.exchange([summary] * len(readers)), _USUAL_ORDERS)
    if unknown := own.keys() - devices.keys():
        raise InvalidArgument(
            f"another rank has gradients for table '{min(unknown)}', for which this one has no "
            "module. To read a table's grad, give every rank the same tables"
        )
    return {
        name: GradientShare(name, count, readers, each.keys, each.rows, norm.to(each.rows.device))
        for (name, each), count, norm in zip(own.items(), counts, norms, strict=True)
    }


def norms_of(shares: Sequence[GradientShare], order: float) -> list[Tensor]:
    """Returns the whole gradients' norms as float64. Those not yet known need every reader."""
    norms = {share: share.known_norm(order) for share in shares}
    unknown: dict[Readers, list[GradientShare]] = defaultdict(list)
    for share, norm in norms.items():
        if norm is None:
            unknown[share.readers].append(share)
    found = {share: norm for share, norm in norms.items() if norm is not None}
    for readers, asked in unknown.items():
        asked.sort(key=lambda share: share.name)
        names = ", ".join(f"'{share.name}'" for share in asked)
        summary = _summarize([share.own().rows for share in asked], [order])
        summaries = readers.gather(f"the norm of order {order} of the grad of {names}", summary)
        for share, norm in zip(asked, _merge(summaries, [order])[1], strict=True):
            found[share] = norm[0].to(share.held.device)
    return [found[share] for share in shares]


def _summarize(tables: Iterable[Tensor], orders: Sequence[float]) -> bytes:
    """Returns, for each table, the number of these rows and their norms."""
    summaries = []
    for rows in tables:
        summary = rows.new_full([1 + len(orders)], len(rows), dtype=torch.float64)
        if len(rows) != 0:
            wide = rows.double()
            summary[1:] = torch.stack([torch.linalg.vector_norm(wide, each) for each in orders])
        summaries.append(summary)
    return torch.stack([each.to(summaries[0].device) for each in summaries]).cpu().numpy().tobytes()


def _merge(summaries: list[memoryview], orders: Sequence[float]) -> tuple[list[int], Tensor]:
    """Returns each table's number of rows and its norms, from all the readers' summaries."""
    numbers = np.stack([np.frombuffer(summary, np.float64) for summary in summaries])
    by_reader = torch.from_numpy(numbers).view(len(summaries), -1, 1 + len(orders))
    counts, norms = by_reader[..., 0], []
    for column, order in enumerate(orders, 1):
        # A reader with no rows must not count. The norm of order 0 is the number of nonzeros.
        parts = by_reader[..., column].where(counts != 0, math.inf if order < 0 else 0.0)
        norms.append(torch.linalg.vector_norm(parts, order or 1, dim=0))
    return counts.sum(0).long().tolist(), torch.stack(norms, dim=1)


def _split_by_reader(summed: KeyedRows, readers: int) -> list[_Rows]:
    keys = summed.keys
    # Keys often have a common stride, so their remainders alone would not spread them evenly.
    owners = (((keys ^ (keys >> 32)) * _KEY_MULTIPLIER) >> 32) % readers
    owners, order = owners.sort(stable=True)
    all_keys, rows = _on_host(KeyedRows(keys[order], summed.rows[order]))
    bounds = np.searchsorted(owners.cpu().numpy(), np.arange(readers + 1))
    return [(all_keys[start:end], rows[start:end]) for start, end in itertools.pairwise(bounds)]


def _on_host(summed: KeyedRows) -> _Rows:
    return summed.keys.cpu().numpy(), summed.rows.cpu().numpy()


def _joined(parts: list[_Rows], device: torch.device) -> tuple[Tensor, Tensor]:
    keys, rows = (torch.from_numpy(np.concatenate(each)) for each in zip(*parts, strict=True))
    return keys.to(device), rows.to(device)


def _pack(tables: Mapping[str, _Rows]) -> bytes:
    """A message has the size of its head, a head of names and shapes, and then the arrays."""
    head = json.dumps({name: rows.shape for name, (_, rows) in tables.items()}).encode()
    arrays = [array.reshape(-1).data for part in tables.values() for array in part]
    return b"".join([len(head).to_bytes(_HEAD_SIZE_BYTES, "little"), head, *arrays])


def _unpack(message: memoryview) -> dict[str, _Rows]:
    start = _HEAD_SIZE_BYTES + int.from_bytes(message[:_HEAD_SIZE_BYTES], "little")
    tables = {}
    for name, (count, dim) in json.loads(bytes(message[_HEAD_SIZE_BYTES:start])).items():
        keys = np.frombuffer(message, np.int64, count, start)
        rows = np.frombuffer(message, np.float32, count * dim, start + keys.nbytes)
        tables[name] = keys, rows.reshape(count, dim)
        start += keys.nbytes + rows.nbytes
    return tables
