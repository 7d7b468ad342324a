"""The gradients of rows, from backward() until step().

They are kept as they come, one for each call's output, and the library sums them by key in a push.
Only if somebody looks at a table's, to clip or unscale it say, is that summed here.
"""

from __future__ import annotations

import gc
import itertools
import threading
import warnings
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from hotrow.client import Client, PushResult
from hotrow.errors import InvalidArgument
from hotrow.table import Table
from hotrow.torch._compile import uncompiled
from hotrow.torch._contributions import (
    Contribution,
    FeatureList,
    KeyedRows,
    native_mask,
    native_rows,
    sum_by_key,
)
from hotrow.torch._fsdp import replicated_like, whole
from hotrow.torch._parameter import RowsParameter
from hotrow.torch._readers import Readers, announce_skip
from hotrow.torch._shared_gradient import SharedGradient
from hotrow.torch._shares import share_out

# Past this, contributions are summed, which bounds their memory by the distinct keys.
_MAX_CONTRIBUTIONS = 1024


class TableGradient:
    """The gradient of one table, from all the modules that use it, as its `grad` shows it."""

    def __init__(self, job: ClientGradients, table: Table, number: int) -> None:
        self.job = job
        self.table = table
        self.dim = table.dim
        self.number = number
        self.bit = 1 << number
        self.alone = FeatureList([(table, "sum", number)])
        self.modules: weakref.WeakSet[Any] = weakref.WeakSet()
        self.parameter = RowsParameter.of(self)
        # The user's hooks on the parameter, which run before and after a gradient is accumulated.
        self.hooks: OrderedDict[int, Callable[[Tensor], Tensor | None]] = OrderedDict()
        self.later_hooks: OrderedDict[int, Callable[[Tensor], None]] = OrderedDict()
        self.was_given_to_dense_optimizer = False
        # Whether its optimizer has a weight decay, or another penalty of its own.
        self.is_penalized = False
        # The tables that are pushed together with this one, itself included.
        self.stepped_with = 0
        Tensor.register_hook(self.parameter, self._refuse_penalty)  # type: ignore[no-untyped-call]

    @property
    def is_open(self) -> bool:
        return bool(self.job.open_tables & self.bit)

    @property
    def device(self) -> torch.device:
        return next((module.trainable.device for module in self.modules), torch.device("cpu"))

    def watch_hooks(self) -> None:
        self.job.hooked.add(self)

    def _refuse_penalty(self, direct: Tensor | None) -> None:
        """Autograd calls it only if the loss uses the parameter itself, since no lookup does.

        A gradient of zeros is harmless, as when a loss adds 0 times every parameter for DDP's sake.
        """
        is_used = direct is not None and bool(direct.any())
        if is_used and self.parameter.requires_grad and not self.is_penalized:
            raise InvalidArgument(
                f"table '{self.table.name}': the loss uses its parameter `rows`, which does not "
                "hold the rows. Sum a penalty over hotrow.torch.dense_parameters(model), and give "
                "the table's optimizer a weight_decay"
            )

    def run_hooks(self, summed: KeyedRows) -> KeyedRows:
        for hook in list(self.hooks.values()):
            if (rows := hook(summed.rows)) is not None:
                summed = self._with_rows(summed, rows)
        return self._with_rows(summed, summed.rows)  # A hook may have kept it.

    def _with_rows(self, gradient: KeyedRows, rows: Tensor) -> KeyedRows:
        """Returns the gradient with a copy of the caller's rows in place of its own."""
        if rows.shape != gradient.rows.shape:
            raise InvalidArgument(f"table '{self.table.name}': a new grad must be like the old")
        return replace(gradient, rows=torch.empty_like(gradient.rows).copy_(rows.detach()))

    @uncompiled
    def summed(self) -> Tensor | None:
        rows = self._summed()
        return None if rows is None else replicated_like([m.trainable for m in self.modules], rows)

    def _summed(self) -> Tensor | None:
        with self.job.lock:
            if not self.is_open:
                return None
            shown = self.job.show(self)
            rows = shown.rows if isinstance(shown, KeyedRows) else shown
            if rows is not None and len(rows) != 0:
                return rows
            return torch.zeros(1, self.dim, device=self.device)

    @uncompiled
    def overwrite(self, rows: Tensor) -> None:
        current, rows = self._summed(), whole(rows)
        if current is None and not rows.any():
            return  # PyTorch's checkpoints assign zeros, to have an optimizer make its state.
        if current is None or rows.shape != current.shape:
            raise InvalidArgument(f"table '{self.table.name}': a new grad must be like the old")
        shown = self.job.shown.get(self)
        if isinstance(shown, SharedGradient):
            if getattr(rows, "share", None) is not shown.share:
                self.job.shown[self] = SharedGradient.of(shown.share.with_rows(rows))
        elif shown is not None and current is shown.rows and rows is not current:
            self.job.shown[self] = self._with_rows(shown, rows)

    @uncompiled
    def discard(self) -> None:
        self.job.discard(self.bit, self.stepped_with)


class ClientGradients:
    """The gradients of one client's modules. Sets of its tables are masks, as in FeatureList."""

    _by_client: ClassVar[weakref.WeakValueDictionary[int, ClientGradients]] = (
        weakref.WeakValueDictionary()
    )

    def __init__(self, client: Client) -> None:
        self.client = client
        # Whether each step has a push from every worker.
        self.is_shared = client.world_size > 1 and client.updates == "sync"
        self.lock = threading.RLock()
        # What the shards divide the sum of the workers' pushes by.
        self.divisor = client.world_size if self.is_shared and client.reduction == "mean" else 1
        self._tables: dict[str, TableGradient] = {}
        self._numbers = itertools.count()
        self.optimized_tables = 0
        # Those that a module with a padding id returns the padding's row of.
        self.padded_tables = 0
        # A table is open from a backward() to the next step or zero_grad(), even if only other
        # workers use it. For some, every rank is known to have taken part in that backward().
        self.open_tables = 0
        self._open_on_every_rank = 0
        self.contributions: list[Contribution] = []
        # The sums that `grad` has shown, and the user may have changed. They replace contributions.
        self.shown: dict[TableGradient, KeyedRows | SharedGradient] = {}
        # The tables that have ever had hooks, and what waits for those until backward() ends.
        self.hooked: set[TableGradient] = set()
        self._awaiting_hooks: list[Contribution] = []
        # Whether a PyTorch optimizer has been given a table's module since the last step.
        self.has_new_dense_optimizer = False
        # The features and places of the pulls since the last step, and of those before it.
        self._pulls: deque[tuple[FeatureList, Tensor]] = deque(maxlen=_MAX_CONTRIBUTIONS)
        self._last_step: list[tuple[FeatureList, Tensor]] = []
        # Whether a Join is in force, so that other ranks may have run out of data.
        self.is_joining = False
        self._is_combined = True
        self._must_wait_for_step = False
        self._is_paused = False

    @classmethod
    def of(cls, client: Client) -> ClientGradients:
        return cls._by_client.setdefault(id(client), cls(client))

    def gradient_of(self, table: Table) -> TableGradient:
        """A table that has been widened, or has the name of a renamed one, gets a new gradient."""
        if earlier := self._tables.get(table.name):
            if (earlier.table.name, earlier.dim) == (table.name, table.dim):
                return earlier
            self._drop(earlier.bit)
            self.optimized_tables &= ~earlier.bit
        self._tables[table.name] = TableGradient(self, table, next(self._numbers))
        return self._tables[table.name]

    def names_in_use(self) -> set[str]:
        """Returns the names of the tables that have a module."""
        gc.collect()  # A module that was dropped is in a cycle.
        return {name for name, gradient in self._tables.items() if gradient.modules}

    def _among(self, tables: int) -> Iterator[TableGradient]:
        return (each for each in self._tables.values() if each.bit & tables)

    def add(self, contribution: Contribution) -> None:
        """Call it within backward()."""
        if orphans := contribution.tables & ~self.optimized_tables:
            self._report_no_optimizer(next(self._among(orphans)))
        if self.is_shared:
            self.client.note_gradients_ready()
        with self.lock:
            hooked = sum(each.bit for each in self.hooked if each.hooks or each.later_hooks)
            if hooked := hooked & contribution.tables:
                self._awaiting_hooks.append(replace(contribution, tables=hooked))
                contribution.tables &= ~hooked
                engine: Any = torch.autograd.Variable._execution_engine
                engine.queue_callback(self._run_hooks)
            if contribution.tables:
                self._accumulate(contribution)

    def _report_no_optimizer(self, gradient: TableGradient) -> None:
        problem = (
            f"table '{gradient.table.name}' gets gradients, but no hotrow.torch.SparseOptimizer "
            "has it. Make one, or freeze its module with requires_grad_(False)"
        )
        if gradient.was_given_to_dense_optimizer:
            raise InvalidArgument(f"{problem}. PyTorch's optimizers cannot train it")
        warnings.warn(problem, stacklevel=1)

    @uncompiled
    def _run_hooks(self) -> None:
        with self.lock, torch.no_grad():
            waiting, self._awaiting_hooks = self._awaiting_hooks, []
            for gradient in sorted(self.hooked, key=lambda each: each.number):
                if parts := _take(waiting, gradient):
                    hooked = gradient.run_hooks(sum_by_key(parts))
                    self._accumulate(Contribution.of(gradient.alone, hooked))
                    for hook in list(gradient.later_hooks.values()):
                        hook(gradient.parameter)

    def _accumulate(self, contribution: Contribution) -> None:
        for gradient in [each for each in self.shown if each.bit & contribution.tables]:
            # Whoever looked at it still has its memory. If it is zeros, they meant to drop it.
            own = self._own_part(shown := self.shown.pop(gradient))
            if isinstance(shown, SharedGradient):
                is_dropped = shown.share.is_known_to_be_zero()
            else:
                is_dropped = not own.rows.any()
            if not is_dropped:
                kept = replace(own, rows=own.rows.clone())
                self.contributions.append(Contribution.of(gradient.alone, kept))
        self.contributions.append(contribution)
        self.open_tables |= contribution.tables
        if len(self.contributions) > _MAX_CONTRIBUTIONS + len(self._tables):
            self.contributions = [
                Contribution.of(gradient.alone, sum_by_key(parts))
                for gradient in self._tables.values()
                if (parts := _take(self.contributions, gradient))
            ]
        self.open_step()

    def _own_part(self, shown: KeyedRows | SharedGradient) -> KeyedRows:
        """Returns what this worker has to push of a gradient that was shown."""
        if isinstance(shown, KeyedRows):
            shown.keep_for_current_stream()
            return shown
        own = shown.share.own()
        # It is an average already, so this undoes the shards' mean.
        return replace(own, rows=own.rows * self.divisor)

    def open_step(self, *, on_every_rank: int = 0) -> None:
        """Another worker may have gradients for the tables that this one did not use."""
        if self.is_shared:
            self._is_combined = False
            self.open_tables |= self.optimized_tables
            self._open_on_every_rank |= 0 if self.is_joining else self.open_tables & on_every_rank

    def show(self, gradient: TableGradient) -> KeyedRows | SharedGradient | None:
        """Returns the table's gradient by key, or None if it has none. It holds the lock."""
        if not self._is_combined:
            self._combine()
        if parts := _take(self.contributions, gradient):
            self.shown[gradient] = sum_by_key(parts)
            self.contributions = [each for each in self.contributions if each.tables]
        return self.shown.get(gradient)

    def _combine(self) -> None:
        """Shows each worker that asks the gradients that the shards would apply, as DDP does.

        Each then clips by the same norm, and finds the same overflow. One that steps without asking
        is left out, which is an error where it is known to have had gradients.
        """
        readers = Readers(self.client, expects_every_rank=bool(self._open_on_every_rank))
        # The shares outlive any inference mode that the caller is in.
        with torch.inference_mode(False), torch.no_grad():
            # They stay as they are if the exchange fails.
            contributions = [replace(each) for each in self.contributions]
            sums = {}
            for name, gradient in self._tables.items():
                shown = [self._own_part(self.shown[gradient])] if gradient in self.shown else []
                if parts := shown + _take(contributions, gradient):
                    sums[name] = sum_by_key(parts)
            devices = {name: gradient.device for name, gradient in self._tables.items()}
            shares = share_out(readers, sums, devices, self.divisor)
        self._is_combined = True
        self.contributions = []
        self.shown = {self._tables[name]: SharedGradient.of(each) for name, each in shares.items()}

    def _drop(self, tables: int) -> None:
        """Forgets the gradients of these tables, and the contributions that no table needs."""
        for listed in (self.contributions, self._awaiting_hooks):
            for contribution in listed:
                contribution.tables &= ~tables
            listed[:] = [each for each in listed if each.tables]
        if self.shown:
            self.shown = {each: rows for each, rows in self.shown.items() if not each.bit & tables}
        self.open_tables &= ~tables
        self._open_on_every_rank &= ~tables

    def discard(self, tables: int, stepped_with: int) -> None:
        """Drops gradients. If that skips a step, an empty push lets the other workers go on."""
        with self.lock:
            was_open, was_on_every_rank = self.open_tables & tables, self._open_on_every_rank
            self._drop(tables)
            if was_open and stepped_with and self.is_shared and not self.open_tables & stepped_with:
                if was_on_every_rank and not self._is_combined:
                    announce_skip(self.client)
                self.push([])

    def push(self, groups: list[tuple[int, float]]) -> PushResult:
        """Takes one step for groups of tables, each with its rate, and clears their gradients."""
        stepped = sum(tables for tables, _ in groups)
        with self.lock:
            pushed = [each for each in self.contributions if each.tables & stepped]
            pushed += [
                Contribution.of(gradient.alone, self._own_part(shown))
                for gradient, shown in self.shown.items()
                if gradient.bit & stepped
            ]
            stream = 0
            for each in pushed:
                if each.rows.is_cuda:
                    stream = torch.cuda.current_stream(each.rows.device).cuda_stream
                    each.keep_for_current_stream()
            if len({each.rows.dtype for each in pushed}) > 1:
                pushed = [replace(each, rows=each.rows.float()) for each in pushed]
            entries = []
            for each in pushed:
                operands = each.features.native, each.selection.native(), native_rows(each.rows)
                for tables, rate in groups:
                    if tables := tables & each.tables:
                        entries.append((*operands, native_mask(tables), rate))
            self.client._changes.pushes += 1
            ticket = self.client._native.start_features_push(entries, stream)
            self._drop(stepped)
            if pushed:
                self._last_step = list(self._pulls) or self._last_step
                self._pulls.clear()
                self.has_new_dense_optimizer = False
        self._must_wait_for_step = self.is_shared
        return PushResult(*ticket.wait())

    def note_pull(self, features: FeatureList, places: Tensor) -> None:
        if self.client.device != "cpu":
            self._pulls.append((features, places.clone()))

    def prepare_replay(self) -> bool:
        if self.client.device == "cpu":
            return False
        if not self._last_step:
            raise InvalidArgument("take an ordinary step before prepare_replay()")
        calls = [(each.native, (at.data_ptr(), len(at))) for each, at in self._last_step]
        self.client._changes.others += 1
        stream = torch.cuda.current_stream(self.client.device).cuda_stream
        return self.client._native.prepare_replay(calls, stream)

    def wait_for_step(self) -> None:
        """Makes a read see this worker's last step."""
        if self._must_wait_for_step:
            self.client.wait_for_step()
            self._must_wait_for_step = False

    def set_paused(self, is_paused: bool) -> None:
        if self.is_shared and is_paused != self._is_paused:
            self.client.pause() if is_paused else self.client.unpause()
            self._is_paused = is_paused


def _take(contributions: list[Contribution], gradient: TableGradient) -> list[KeyedRows]:
    """Returns a table's parts of the contributions, which then no longer count for it."""
    holders = [each for each in contributions if each.tables & gradient.bit]
    parts = [part for each in holders for part in each.by_key(gradient.number)]
    for each in holders:
        each.tables &= ~gradient.bit
    return parts
