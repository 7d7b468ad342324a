"""Embedding tables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from hotrow import _arguments, _native
from hotrow._tensors import BorrowedTensors, Stream, TensorLike, placed_like, require_shape
from hotrow.errors import InvalidArgument
from hotrow.optimizers import Optimizer


@dataclass(frozen=True, eq=False)
class Bags:
    """Cuts a list of keys into bags that each give one row. An empty bag gives zeros.

    Bag b holds keys[offsets[b] : offsets[b + 1]], so the last offset is the number of keys. "mean"
    divides by the sum of the weights, and "sqrtn" by the root of the sum of their squares.
    """

    offsets: TensorLike
    pooling: Literal["sum", "mean", "sqrtn"] = "sum"
    weights: TensorLike | None = None


@dataclass(frozen=True)
class RowPolicy:
    """How a table stores its rows, and which ids have one. docs/memory.md explains the choices."""

    precision: Literal["float32", "float16", "bfloat16"] = "float32"
    # Which rows a table gives up when its shard's memory is full, or it has `max_rows`.
    eviction: Literal["none", "lru", "lfu"] = "none"
    max_rows: int = 0
    # A row is removed if it is not used for this many steps; 0 never.
    expiry_steps: int = 0
    # An id gets a row once it has been pulled in this many steps.
    admission: int = 1


@dataclass(frozen=True)
class TableOccupancy:
    """The figures are summed over the shards, each of which has counted events since it started."""

    bytes: int
    host_bytes: int
    # A low estimate of the table's capacity if no other table grows, or 0 if nothing sets a limit.
    rows_that_fit: int
    evicted: int
    expired: int
    unadmitted: int
    refused_calls: int
    # The rest apply only to a table with a host tier.
    gpu_rows: int
    pulled_keys: int
    gpu_hits: int


@dataclass(frozen=True)
class TableStats:
    rows: int
    steps: int
    # Updates and assignments of a row that were left out because they held NaN or Inf.
    skipped_rows: int


class _Owner(Protocol):
    """What a table needs of the client that made it."""

    device: str
    _changes: Any
    _stepped_tables: set[str]
    _declared_optimizers: dict[str, Optimizer]
    _declared_policies: dict[str, RowPolicy]

    def pull(self, lookups: Iterable[Lookup], *, stream: Stream = None) -> list[Any]: ...
    def read(self, lookups: Iterable[Lookup], *, stream: Stream = None) -> list[Any]: ...


class Table(_arguments.Handle):
    """A handle to an embedding table, made by Client.table or open_table.

    Every 64-bit integer is a key. Keys may have any shape, and their rows have that shape
    followed by `dim`.
    """

    def __init__(self, client: _Owner, native: _native.Table, name: str) -> None:
        self.client = client
        self.name = name
        self.dim = native.dim()
        self._native = native

    def __repr__(self) -> str:
        return f"Table({self.name!r}, dim={self.dim})"

    def pull(
        self, keys: TensorLike, bags: Bags | None = None, *, out: Any = None, stream: Stream = None
    ) -> Any:
        """Returns the rows of `keys`, in `out` or a new tensor like `keys`. New keys get a row."""
        return self.client.pull([Lookup(self, keys, bags, out)], stream=stream)[0]

    def read(
        self, keys: TensorLike, bags: Bags | None = None, *, out: Any = None, stream: Stream = None
    ) -> Any:
        """Returns rows for evaluation. It changes nothing, and unseen keys give zeros."""
        return self.client.read([Lookup(self, keys, bags, out)], stream=stream)[0]

    def top_k(self, queries: TensorLike, k: int, *, stream: Stream = None) -> tuple[Any, Any]:
        """Returns the keys and scores of the `k` rows with the highest dot products, best first.

        The shards score every row, so the result is exact, and equal scores go by key. There are
        fewer than `k` only if the table has no more. Like read, it changes nothing.
        """
        borrowed = BorrowedTensors(self.client.device, stream)
        native = borrowed.input(queries, "float32", self._about("queries"))
        shape = tuple(native.shape[:-1])
        require_shape(native, (*shape, self.dim), self._about("queries"))
        found, keys, scores = self._native.top_k(native, _arguments.count(k, "k"), borrowed.stream)
        keys, scores = keys.reshape(*shape, found), scores.reshape(*shape, found)
        return placed_like(queries, keys), placed_like(queries, scores)

    def assign(self, keys: TensorLike, rows: TensorLike, *, stream: Stream = None) -> None:
        """Sets weights and keeps optimizer state. If a key is repeated, its last row wins."""
        borrowed = BorrowedTensors(self.client.device, stream)
        native_keys = borrowed.input(keys, "int64", self._about("keys"))
        native_rows = borrowed.input(rows, "float32", self._about("rows"))
        require_shape(native_rows, (*native_keys.shape, self.dim), self._about("rows"))
        self._written().assign(native_keys, native_rows, borrowed.stream)

    def erase(self, keys: TensorLike, *, stream: Stream = None) -> None:
        """Removes rows with their optimizer state. Absent keys are ignored."""
        borrowed = BorrowedTensors(self.client.device, stream)
        self._written().erase(borrowed.input(keys, "int64", self._about("keys")), borrowed.stream)

    def reserve(self, rows: int) -> None:
        """Makes room for that many rows in all, so that the table need not pause to grow."""
        self._native.reserve(_arguments.count(rows, "rows"))

    def __len__(self) -> int:
        return self.stats().rows

    def __bool__(self) -> bool:
        return True

    def shard_sizes(self) -> list[int]:
        return self._native.shard_sizes()

    def stats(self) -> TableStats:
        return TableStats(*self._native.stats())

    def occupancy(self) -> TableOccupancy:
        return TableOccupancy(*self._native.occupancy())

    def scan(self) -> Iterator[tuple[NDArray[np.int64], NDArray[np.float32]]]:
        """Streams keys and rows, in chunks and in no fixed order.

        A row that exists throughout is seen exactly once, even if the table changes meanwhile.
        """
        position = _native.ScanPosition()
        while (chunk := self._native.scan_next(position)) is not None:
            yield chunk[0], chunk[1].reshape(-1, self.dim)

    def clear(self) -> None:
        """Removes all rows and zeroes the counts, unless another job is training the table."""
        self._written().clear()

    # The next five change the table for the whole job, so one worker calls them between steps,
    # while the others wait. This handle follows the table. Others with its old name or dim raise.

    def drop(self) -> None:
        """Frees the table and its name."""
        self._written().drop()
        self.client._stepped_tables.discard(self.name)
        self.client._declared_optimizers.pop(self.name, None)

    def rename(self, name: str) -> None:
        self._written().rename(_arguments.name(name))
        if self.name in self.client._stepped_tables:
            self.client._stepped_tables.remove(self.name)
            self.client._stepped_tables.add(name)
        if optimizer := self.client._declared_optimizers.pop(self.name, None):
            self.client._declared_optimizers[name] = optimizer
        if policy := self.client._declared_policies.get(self.name):
            self.client._declared_policies[name] = policy
        self.name = name

    def resize(self, dim: int) -> None:
        """Widens the rows. Their new columns start as a new row's would, state included."""
        if _arguments.count(dim, "dim") >= 2**31:
            raise InvalidArgument(self._about(f"a dim of {dim} is out of range"))
        self._written().resize(dim)
        self.dim = self._native.dim()

    def set_optimizer(self, optimizer: Optimizer) -> None:
        """Keeps the optimizer state if the new one is of the same kind, and else starts afresh."""
        self._written().set_optimizer(optimizer)
        if self.name in self.client._declared_optimizers:
            self.client._declared_optimizers[self.name] = optimizer

    def set_policy(self, policy: RowPolicy) -> None:
        """Rounds the weights, if the precision is lower. Rows that had no ages count as idle."""
        self._written().set_policy(policy)
        self.client._declared_policies[self.name] = policy

    def digest(self) -> int:
        """Returns a hash of all keys, weights and optimizer state, wherever they live."""
        return self._native.digest()

    # Only frameworks need the remaining public methods.

    def scan_state(self) -> Iterator[tuple[NDArray[np.int64], NDArray[np.float32]]]:
        """Streams as scan does, with each row's optimizer state in place of its weights."""
        position = _native.ScanPosition()
        while (chunk := self._native.scan_next_state(position)) is not None:
            keys, state = chunk
            yield keys, state.reshape(len(keys), len(state) // len(keys))

    def assign_state(self, keys: TensorLike, state: TensorLike | None) -> None:
        """Sets the optimizer state of distinct keys, or starts it afresh, and keeps their weights.

        Absent keys get rows.
        """
        borrowed = BorrowedTensors("cpu", None)
        native_keys = borrowed.input(keys, "int64", self._about("keys"))
        native_state = None
        if state is not None:
            native_state = borrowed.input(state, "float32", self._about("state"))
            shape = (*native_keys.shape, *native_state.shape[-1:])
            require_shape(native_state, shape, self._about("state"))
        self._written().assign_state(native_keys, native_state)

    def set_steps(self, steps: int) -> None:
        """Sets the step count that stats() shows and optimizers such as Adam use."""
        self._native.set_steps(_arguments.count(steps, "steps"))

    def _written(self) -> _native.Table:
        self.client._changes.others += 1
        return self._native

    def _about(self, what: str) -> str:
        return f"table '{self.name}': {what}"


@dataclass(frozen=True, eq=False)
class Lookup:
    """Asks for a row for each key or bag. `out` may be some columns of a wider matrix."""

    table: Table
    keys: TensorLike
    bags: Bags | None = None
    out: Any = None


@dataclass(frozen=True, eq=False)
class Gradient:
    """The gradient of a Lookup with the same keys and bags. `lr` replaces the rate for one step."""

    table: Table
    keys: TensorLike
    rows: TensorLike
    bags: Bags | None = None
    lr: float | None = None
