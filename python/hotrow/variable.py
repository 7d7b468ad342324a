"""Dense arrays on the shards."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypedDict

import numpy as np
from numpy.typing import DTypeLike

from hotrow import _arguments, _native
from hotrow._tensors import BorrowedTensors, Stream, TensorLike, require_shape
from hotrow.errors import InvalidArgument
from hotrow.initializers import Initializer
from hotrow.optimizers import Optimizer, Schedule
from hotrow.partitioners import Partitioner

Shape = tuple[int, ...]
Aggregation = Literal["none", "sum", "mean", "first"]
# A function makes the whole value, or if it takes a shape and an offset, one part.
InitialValue = (
    TensorLike | Initializer | Callable[[], TensorLike] | Callable[[Shape, Shape], TensorLike]
)


@dataclass(frozen=True)
class VariablePart:
    """Consecutive rows of a variable, on one shard."""

    name: str
    shard: int
    first_row: int
    shape: Shape


@dataclass(frozen=True)
class VariableStats:
    steps: int
    skipped_rows: int
    # A hash of the values and optimizer state, which is the same however the variable is split.
    digest: int


class VariableOptions(TypedDict, total=False):
    """The keywords of Client.variable. include/hotrow/variable.h explains them."""

    shape: Sequence[int] | None
    dtype: DTypeLike | None
    optimizer: Optimizer | None
    schedule: Schedule | None
    seed: int
    aggregation: Aggregation
    partitioner: Partitioner | None
    shard: int | None
    colocate_with: VariablePart | None


class _Owner(Protocol):
    """What a variable needs of the client that made it."""

    device: str
    _native: _native.Client


class Variable(_arguments.Handle):
    """A handle to a dense array, made by Client.variable. It acts the same however it is split."""

    def __init__(self, client: _Owner, native: _native.Variable, name: str) -> None:
        self.client = client
        self.name = name
        self._native = native
        self.dtype = np.dtype(self._native.dtype())
        self.shape: Shape = tuple(self._native.shape())
        self.parts = [VariablePart(*part[:3], tuple(part[3])) for part in self._native.parts()]

    def __repr__(self) -> str:
        return f"Variable({self.name!r}, shape={self.shape}, dtype={self.dtype})"

    def read(self, *, out: Any = None, stream: Stream = None) -> Any:
        """Returns the values for evaluation, in `out` or a NumPy array. It waits for no step."""
        borrowed = BorrowedTensors(self.client.device, stream)
        out, native = borrowed.output(out, None, self.shape, self.dtype.name, self._about("out"))
        self._native.read(native, borrowed.stream)
        return out

    def assign(self, values: TensorLike, *, stream: Stream = None) -> None:
        """Sets the values. Like the other writes, it is applied on arrival and is not a step."""
        self._write(self._native.assign, values, stream)

    def add(self, values: TensorLike, *, stream: Stream = None) -> None:
        self._write(self._native.add, values, stream)

    def subtract(self, values: TensorLike, *, stream: Stream = None) -> None:
        self._write(self._native.subtract, values, stream)

    def assign_replicas(self, replicas: Iterable[TensorLike]) -> None:
        """Combines one value from each replica by the variable's `aggregation`, and assigns it."""
        borrowed = BorrowedTensors(self.client.device)
        what = self._about("a replica")
        tensors = [borrowed.host_input(each, self.dtype.name, what) for each in replicas]
        self._native.assign_replicas(tensors)

    def gather(self, ids: TensorLike, *, out: Any = None, stream: Stream = None) -> Any:
        """Returns those rows after this worker's last step, in `out` or a tensor like `ids`."""
        borrowed = BorrowedTensors(self.client.device, stream)
        native_ids, shape = self._borrow_ids(borrowed, ids)
        out, rows = borrowed.output(out, ids, shape, self.dtype.name, self._about("out"))
        self._native.gather(native_ids, rows, borrowed.stream)
        return out

    def scatter(self, ids: TensorLike, rows: TensorLike, *, stream: Stream = None) -> None:
        """Sets those rows. If an id is repeated, its last row wins."""
        self._write_rows(self._native.scatter, ids, rows, stream)

    def scatter_add(self, ids: TensorLike, rows: TensorLike, *, stream: Stream = None) -> None:
        self._write_rows(self._native.scatter_add, ids, rows, stream)

    def scatter_subtract(self, ids: TensorLike, rows: TensorLike, *, stream: Stream = None) -> None:
        self._write_rows(self._native.scatter_subtract, ids, rows, stream)

    def stats(self) -> VariableStats:
        return VariableStats(*self._native.stats())

    def _about(self, what: str) -> str:
        return f"variable '{self.name}': {what}"

    def _borrow_ids(
        self, borrowed: BorrowedTensors, ids: TensorLike
    ) -> tuple[_native.Tensor, Shape]:
        """Returns the ids, and the shape of their rows."""
        native = borrowed.host_input(ids, "int64", self._about("ids"))
        return native, (*native.shape, *self.shape[1:])

    def _borrow(
        self, borrowed: BorrowedTensors, values: TensorLike, shape: Shape, dtype: str
    ) -> _native.Tensor:
        native = borrowed.input(values, dtype, self._about("values"))
        require_shape(native, shape, self._about("values"))
        return native

    def _write(self, write: Callable[..., None], values: TensorLike, stream: Stream) -> None:
        borrowed = BorrowedTensors(self.client.device, stream)
        write(self._borrow(borrowed, values, self.shape, self.dtype.name), borrowed.stream)

    def _write_rows(
        self, write: Callable[..., None], ids: TensorLike, rows: TensorLike, stream: Stream
    ) -> None:
        borrowed = BorrowedTensors(self.client.device, stream)
        native_ids, shape = self._borrow_ids(borrowed, ids)
        write(native_ids, self._borrow(borrowed, rows, shape, self.dtype.name), borrowed.stream)


@dataclass(eq=False)
class VariableCopy:
    """A worker's copy of a variable, for Client.pull_variables to keep fresh."""

    variable: Variable
    # A writable tensor. If it is None, the first pull makes a NumPy array.
    values: Any = None
    # Which version of each part `values` has. Clear it after changing them yourself.
    versions: list[int] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class VariableGradient:
    """The gradient of a whole variable, or of the rows in `ids`. `lr` sets this step's rate."""

    variable: Variable
    values: TensorLike
    ids: TensorLike | None = None
    lr: float | None = None


def declare_variable(
    client: _Owner, name: str, initial: InitialValue, given: VariableOptions
) -> Variable:
    options = _arguments.filled(VariableOptions, given) | {"name": name}
    if options["dtype"] is not None:
        options["dtype"] = _dtype_name(options["dtype"])
    if callable(partitioner := options["partitioner"]):
        options["partitioner"] = lambda shape, dtype: _parts(partitioner, shape, dtype)
    options["schedule"] = _arguments.checked_schedule(options["schedule"])
    source = _source(client.device, name, initial, options["dtype"])
    return Variable(client, client._native.variable(*source, options), name)


def _source(device: str, name: str, initial: Any, dtype: str | None) -> tuple[Any, bool]:
    """Returns the initial value as the library takes it, and whether it makes single parts."""

    def borrow(value: Any) -> _native.Tensor:
        what = f"variable '{name}': initial values"
        return BorrowedTensors(device).host_input(value, dtype, what)

    if isinstance(initial, Initializer):
        return initial, False
    if not callable(initial):
        return borrow(initial), False
    if _takes(initial, 0):
        return lambda: borrow(initial()), False
    if _takes(initial, 2):
        return lambda shape, offset: borrow(initial(tuple(shape), tuple(offset))), True
    raise InvalidArgument(f"variable '{name}': an initializer takes nothing, or (shape, offset)")


def _dtype_name(dtype: Any) -> str:
    try:
        return str(np.dtype(dtype).name)
    except TypeError:
        return str(dtype).removeprefix("torch.")


def _parts(partitioner: Partitioner, shape: list[int], dtype: str) -> list[int]:
    counts = partitioner(tuple(shape), np.dtype(dtype))
    if np.ndim(counts) != 1:
        raise InvalidArgument(f"a partitioner must return a count for each axis, not {counts!r}")
    return [_arguments.count(each, "a partitioner's count") for each in counts]


def _takes(function: Callable[..., Any], arguments: int) -> bool:
    try:
        inspect.signature(function).bind(*range(arguments))
    except (TypeError, ValueError):
        return False
    return True
