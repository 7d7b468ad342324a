"""What a module does with its tables in a step, in one call of the library for each direction.

The state of each table is read through map(), so that no Python code runs for each.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from hotrow import _native
from hotrow.client import Changes
from hotrow.errors import InvalidArgument
from hotrow.torch._contributions import (
    Contribution,
    FeatureList,
    Pooling,
    native_mask,
    native_rows,
    private_copy,
)
from hotrow.torch._selection import IdLists, Paddings, Selection, select
from hotrow.torch._table_module import TableModule

_MOST_PREFETCHES = 4
# An output of this size is worth huge pages.
_LARGE_BYTES = 4 << 20

_marks_of = attrgetter("_version", "_checked_version", "_is_wanted")
_numbers = itertools.count()


def of_each(objects: Sequence[object], attribute: str) -> list[Any]:
    if torch.compiler.is_compiling():  # It cannot trace an attrgetter.
        return [getattr(each, attribute) for each in objects]
    return list(map(attrgetter(attribute), objects))


@dataclass(frozen=True, eq=False)
class _Prefetch:
    selection: Selection
    rows: Tensor
    stream: int
    ticket: _native.Ticket
    # The client's count when the ids were handed over.
    changes: Changes


class Features:
    """The features of one module: for each, the module that has its table, and its pooling."""

    _by_number: ClassVar[WeakValueDictionary[int, Features]] = WeakValueDictionary()

    def __init__(self, modules: Sequence[TableModule], poolings: Sequence[Pooling]) -> None:
        self.modules = list(modules)
        self.dims = [module.embedding_dim for module in modules]
        self.width = sum(self.dims)
        self.job = modules[0]._gradient.job
        self._list = FeatureList(
            [(m.table, p, m._gradient.number) for m, p in zip(modules, poolings, strict=True)]
        )
        self._rows_parameters = [module._gradient.parameter for module in modules]
        self.has_padding = any(module.padding_idx is not None for module in modules)
        self._paddings: Paddings = (
            np.array([module.padding_idx or 0 for module in modules], np.int64),
            np.array([module.padding_idx is not None for module in modules]),
        )
        # DDP sets this to the feature whose `trainable` it waits for.
        self.first_choice = 0
        self._checked_marks: object = None
        self._prefetches: deque[_Prefetch] = deque()
        self._last_dtype: torch.dtype | None = None
        # Operators take only tensors and numbers. A number would be compiled into each graph.
        self.handle = torch.tensor(number := next(_numbers), device="cpu")
        vars(self.handle)["features"] = self._by_number[number] = self

    @classmethod
    def of(cls, handle: Tensor) -> Features:
        features = cls._by_number.get(int(handle))
        if features is None:
            raise InvalidArgument("this graph was traced with a module that no longer exists")
        return features

    def flags(self) -> list[Tensor]:
        """Returns each feature's `trainable`, which FSDP replaces from time to time."""
        parameters = of_each(self.modules, "_parameters")
        if torch.compiler.is_compiling():
            return [each["trainable"] for each in parameters]
        return list(map(itemgetter("trainable"), parameters))

    def anchor_among(self, trained: Sequence[bool]) -> int:
        """Returns the feature through whose `trainable` autograd reaches all that are trained."""
        return self.first_choice if trained[self.first_choice] else trained.index(True)

    def look_up(
        self, lists: IdLists, rows: Tensor, training: Sequence[bool], drops_padding: bool
    ) -> Selection:
        """Fills `rows`. The features that are in `training` give new keys a row."""
        if drops_padding and self.modules[0]._kept_padding is not None:
            embedding: Any = self.modules[0]
            with embedding._filling_padding(lists.ids, rows, training[0]):
                return self._look_up(lists, rows, training, drops_padding)
        return self._look_up(lists, rows, training, drops_padding)

    def _look_up(
        self, lists: IdLists, rows: Tensor, training: Sequence[bool], drops_padding: bool
    ) -> Selection:
        job, stream = self.job, self._stream_for(lists.ids)
        self._check_parameters()
        job.client._half_loaded.require_none()
        self._last_dtype = rows.dtype
        selection = select(lists, self._paddings if drops_padding else None)
        if pulled := self._mask_of(training):
            self._protect_paddings(pulled)
            job.note_pull(self._list, selection.places)
        may_be_prefetched = self._prefetches and pulled == self._list.tables
        if may_be_prefetched and self._take_prefetch(selection, rows, stream):
            return selection
        if rows.nbytes >= _LARGE_BYTES and rows.is_cpu:
            _native.advise_huge_pages((rows.data_ptr(), rows.nbytes))
        operands = self._list.native, selection.native(), native_rows(rows)
        if pulled:
            job.client._native.pull_features(*operands, native_mask(pulled), stream)
        if read := self._list.tables & ~pulled:
            job.wait_for_step()
            job.client._native.read_features(*operands, native_mask(read), stream)
        return selection

    def prefetch(self, lists: IdLists, shape: list[int], drops_padding: bool) -> None:
        client, stream = self.job.client, self._stream_for(lists.ids)
        # An embedded client routes nothing, and only a pull can go along with a push.
        if client.transport == "embedded" or not all(of_each(self.modules, "training")):
            return
        self._protect_paddings(self._list.tables)
        selection = select(lists, self._paddings if drops_padding else None)
        rows = lists.ids.new_empty(shape, dtype=self._last_dtype or self.modules[0]._output_dtype())
        operands = self._list.native, selection.native(), native_rows(rows)
        ticket = client._native.pull_features_ahead(
            *operands, native_mask(self._list.tables), stream
        )
        self._prefetches.append(_Prefetch(selection, rows, stream, ticket, client._changes.now()))
        if len(self._prefetches) > _MOST_PREFETCHES:
            self._drop(self._prefetches[0])

    def accumulate(self, selection: Selection, gradient: Tensor, trained: Sequence[bool]) -> None:
        """Keeps the gradient for the tables that were `trained` at the lookup, and still are."""
        flags = self.flags()
        are_trained = list(map(bool.__and__, trained, of_each(flags, "requires_grad")))
        if not (tables := self._mask_of(are_trained)):
            return
        if self.job.has_new_dense_optimizer:
            # Autograd gives only one flag a gradient. PyTorch's checkpoints expect an
            # optimizer to have state for the others too, which it makes at their first gradient.
            anchor = flags[self.anchor_among(trained)]
            for flag in itertools.compress(flags, are_trained):
                if flag is not anchor and flag.grad is None:
                    flag.grad = torch.zeros_like(flag)
        gradient = gradient.flatten(0, -2) if gradient.dim() > 2 else gradient
        with self.job.lock:
            self.job.add(Contribution(self._list, selection, private_copy(gradient), tables))

    def _mask_of(self, choices: Any) -> int:
        return sum(set(itertools.compress(self._list.bits, choices)))

    def _protect_paddings(self, pulled: int) -> None:
        for module in self.modules if pulled & self.job.padded_tables else ():
            if module._gradient.bit & pulled:
                module._protect_others_padding()

    def _stream_for(self, ids: Tensor) -> int:
        if ids.is_cpu:
            return 0
        if str(ids.device) != self.job.client.device:
            raise InvalidArgument(
                f"table '{self.modules[0].table.name}': the ids are on {ids.device}, but the "
                f"client is on {self.job.client.device}"
            )
        return int(torch.cuda.current_stream(ids.device).cuda_stream)

    def _check_parameters(self) -> None:
        """Lets each table's `rows` look for a write, unless nothing about any has changed."""

        def marks() -> object:
            flags = of_each(self.flags(), "requires_grad")
            return flags, list(map(_marks_of, self._rows_parameters))

        if marks() != self._checked_marks:
            for module in self.modules:
                module._gradient.parameter.note_lookup(module.trainable.requires_grad)
            self._checked_marks = marks()

    def _take_prefetch(self, selection: Selection, rows: Tensor, stream: int) -> bool:
        """Gives `rows` the memory of a prefetch of the same ids, if one is still up to date."""
        now = self.job.client._changes
        for early in list(self._prefetches):
            # It was sent with the first push after it, and has missed whatever came later.
            if now.others != early.changes.others or now.pushes > early.changes.pushes + 1:
                self._drop(early)
                continue
            form = early.stream, early.rows.dtype, early.rows.shape
            if form == (stream, rows.dtype, rows.shape) and early.selection.equals(selection):
                self._prefetches.remove(early)
                early.ticket.wait()
                rows.set_(early.rows.untyped_storage(), 0, rows.shape, rows.stride())
                return True
        return False

    def _drop(self, early: _Prefetch) -> None:
        self._prefetches.remove(early)
        self.job.client.synchronize()  # A GPU may still be reading its keys.
