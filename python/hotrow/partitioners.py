"""Partitioners split a variable into parts. Any function of a shape and a dtype can be one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from hotrow import _native

# A partitioner returns the number of parts along each axis. Only the first may be above 1.
Partitioner = Callable[[tuple[int, ...], np.dtype[Any]], Sequence[int]]


class _BuiltIn:
    _kind: ClassVar[str]

    def __call__(self, shape: Sequence[int], dtype: DTypeLike = np.float32) -> list[int]:
        return _native.partition(self._kind, vars(self), shape, np.dtype(dtype).name)


@dataclass(frozen=True)
class FixedShards(_BuiltIn):
    _kind = "FixedShards"
    count: int = 1


@dataclass(frozen=True)
class MinSize(_BuiltIn):
    """The number of parts is the size over `min_bytes`, rounded up, and at most `max_shards`."""

    _kind = "MinSize"
    min_bytes: int = 256 << 10
    max_shards: int = 1


@dataclass(frozen=True)
class MaxSize(_BuiltIn):
    """Makes the fewest parts of at most `max_bytes` or one row each. `max_shards` 0 is no limit."""

    _kind = "MaxSize"
    max_bytes: int
    max_shards: int = 0
