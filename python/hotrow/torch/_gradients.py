"""The gradients of rows, from backward() until step().

They are copied as they come, for each lookup's output, and the library sums them by key in a push.
Only if somebody looks at them, to clip or unscale them say, are they summed here.
"""

from __future__ import annotations

import threading
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Container
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from hotrow.client import Client, PushResult
from hotrow.errors import InvalidArgument
from hotrow.table import Gradient, Table
from hotrow.torch._compile import uncompiled
from hotrow.torch._contributions import Contribution, sum_by_key
from hotrow.torch._parameter import RowsParameter
from hotrow.torch._readers import Readers, announce_skip
from hotrow.torch._shared_gradient import SharedGradient
from hotrow.torch._shares import share_out

# Past this, a table's contributions are summed, which bounds their memory by its distinct keys.
_MAX_CONTRIBUTIONS = 1024


class TableGradient:
    """The gradient of one table, from all the modules that use it."""

    def __init__(self, job: ClientGradients, table: Table) -> None:
        self.job = job
        self.table = table
        self.modules: weakref.WeakSet[Any] = weakref.WeakSet()
        self.parameter = RowsParameter.of(self)
        # The hooks that the user has registered on the parameter.
        self.hooks: OrderedDict[int, Callable[[Tensor], Tensor | None]] = OrderedDict()
        self.was_given_to_dense_optimizer = False
        # Whether its optimizer has a weight decay, or another penalty of its own.
        self.is_penalized = False
        # The gradients that are pushed together with this one, itself included.
        self.stepped_with: list[TableGradient] = []
        # True from a backward() to the next step or zero_grad(), even if only other workers use it.
        self.is_open = False
        # Whether every rank is known to have taken part in that backward().
        self.is_open_on_every_rank = False
        self._contributions: list[Contribution] = []
        # The sum that `grad` has shown, and the user may have changed. It replaces contributions.
        self._shown: Contribution | SharedGradient | None = None
        self._awaiting_hooks: list[Contribution] = []
        Tensor.register_hook(self.parameter, self._finish_backward)  # type: ignore[no-untyped-call]

    @property
    def is_pending(self) -> bool:
        return bool(self._contributions) or self._shown is not None

    @property
    def device(self) -> torch.device:
        return next((module.trainable.device for module in self.modules), torch.device("cpu"))

    def add(self, contribution: Contribution, *, reaches_parameter: bool) -> None:
        """`reaches_parameter` says whether this backward() will run the parameter's hooks."""
        if not self.stepped_with:
            problem = (
                f"table '{self.table.name}' gets gradients, but no hotrow.torch.SparseOptimizer "
                "has it. Make one, or freeze its module with requires_grad_(False)"
            )
            if self.was_given_to_dense_optimizer:
                raise InvalidArgument(f"{problem}. PyTorch's optimizers cannot train it")
            warnings.warn(problem, stacklevel=1)
        with self.job.lock:
            if self.hooks and reaches_parameter:
                self._awaiting_hooks.append(contribution)
            else:
                self._accumulate(contribution)

    def _accumulate(self, contribution: Contribution) -> None:
        if self._shown is not None:
            # Whoever looked at it still has its memory. If it is zeros, they meant to drop it.
            (shown,) = self.own_contributions()
            shown.keep_for_current_stream()
            if isinstance(self._shown, SharedGradient):
                is_dropped = self._shown.share.is_known_to_be_zero()
            else:
                is_dropped = not shown.rows.any()
            self._contributions = [] if is_dropped else [replace(shown, rows=shown.rows.clone())]
            self._shown = None
        self._contributions.append(contribution)
        if len(self._contributions) > _MAX_CONTRIBUTIONS:
            self._contributions = [sum_by_key(self._contributions)]
        self.is_open = True
        self.job.open_step()

    def _finish_backward(self, direct: Tensor | None) -> None:
        """Autograd calls it after the table's last lookup, with any gradient from elsewhere.

        A gradient of zeros is harmless, as when a loss adds 0 times every parameter for DDP's sake.
        """
        is_used = direct is not None and bool(direct.any())
        if is_used and self.parameter.requires_grad and not self.is_penalized:
            raise InvalidArgument(
                f"table '{self.table.name}': the loss uses its parameter `rows`, which does not "
                "hold the rows. Sum a penalty over hotrow.torch.dense_parameters(model), and give "
                "the table's optimizer a weight_decay"
            )
        with self.job.lock:
            contributions, self._awaiting_hooks = self._awaiting_hooks, []
            if not contributions:
                return
            summed = sum_by_key(contributions)
            for hook in list(self.hooks.values()):
                if (rows := hook(summed.rows)) is not None:
                    summed = self._with_rows(summed, rows)
            self._accumulate(self._with_rows(summed, summed.rows))  # A hook may have kept it.

    def _with_rows(self, contribution: Contribution, rows: Tensor) -> Contribution:
        """Returns the contribution with a copy of the caller's gradient in place of its own."""
        if rows.shape != contribution.rows.shape:
            raise InvalidArgument(f"table '{self.table.name}': a new grad must be like the old")
        return replace(contribution, rows=torch.empty_like(contribution.rows).copy_(rows.detach()))

    @uncompiled
    def summed(self) -> Tensor | None:
        with self.job.lock:
            if not self.is_open:
                return None
            self.job.combine_gradients()
            if self._contributions:
                self.show(sum_by_key(self._contributions))
            rows = self._shown.rows if isinstance(self._shown, Contribution) else self._shown
            if rows is not None and len(rows) != 0:
                return rows
            return torch.zeros(1, self.table.dim, device=self.device)

    def show(self, summed: Contribution | SharedGradient) -> None:
        self._contributions, self._shown = [], summed

    @uncompiled
    def overwrite(self, rows: Tensor) -> None:
        current = self.summed()
        if current is None or rows.shape != current.shape:
            raise InvalidArgument(f"table '{self.table.name}': a new grad must be like the old")
        if rows is current:
            return
        if isinstance(current, SharedGradient):
            self._shown = SharedGradient.of(current.share.with_rows(rows))
        elif isinstance(self._shown, Contribution) and current is self._shown.rows:
            self._shown = self._with_rows(self._shown, rows)

    def own_contributions(self) -> list[Contribution]:
        """Returns what this worker has to push."""
        if isinstance(self._shown, SharedGradient):
            own = self._shown.share.own()
            # It is an average already, so this undoes the shards' mean.
            return [replace(own, rows=own.rows * self.job.divisor)]
        return self._contributions if self._shown is None else [self._shown]

    def clear(self) -> None:
        self._contributions, self._shown, self._awaiting_hooks = [], None, []
        self.is_open = self.is_open_on_every_rank = False

    @uncompiled
    def discard(self) -> None:
        """Drops the gradient. If that skips a step, an empty push lets the other workers go on."""
        with self.job.lock:
            was_open, was_on_every_rank = self.is_open, self.is_open_on_every_rank
            self.clear()
            is_skip = was_open and not any(each.is_open for each in self.stepped_with)
            if is_skip and self.stepped_with and self.job.is_shared:
                self.job.skip_step(was_on_every_rank)


class ClientGradients:
    """What the modules of one client share."""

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
        # Whether a Join is in force, so that other ranks may have run out of data.
        self.is_joining = False
        self._is_combined = True
        self._must_wait_for_step = False
        self._is_paused = False

    @classmethod
    def of(cls, client: Client) -> ClientGradients:
        return cls._by_client.setdefault(id(client), cls(client))

    def gradient_of(self, table: Table) -> TableGradient:
        if table.name not in self._tables:
            self._tables[table.name] = TableGradient(self, table)
        return self._tables[table.name]

    @property
    def _has_every_rank(self) -> bool:
        return any(each.is_open_on_every_rank for each in self._tables.values())

    def open_step(self, *, on_every_rank: Container[TableGradient] = ()) -> None:
        """Another worker may have gradients for the tables that this one did not use."""
        if not self.is_shared:
            return
        self._is_combined = False
        for each in self._tables.values():
            each.is_open |= bool(each.stepped_with)
            if each.is_open and each in on_every_rank and not self.is_joining:
                each.is_open_on_every_rank = True

    def combine_gradients(self) -> None:
        """Shows each worker that asks the gradients that the shards would apply, as DDP does.

        Each then clips by the same norm, and finds the same overflow. One that steps without asking
        is left out, which is an error where it is known to have had gradients.
        """
        if self._is_combined:
            return
        readers = Readers(self.client, expects_every_rank=self._has_every_rank)
        # The shares outlive any inference mode that the caller is in.
        with torch.inference_mode(False), torch.no_grad():
            sums = {
                name: sum_by_key(gradient.own_contributions())
                for name, gradient in self._tables.items()
                if gradient.is_pending
            }
            devices = {name: gradient.device for name, gradient in self._tables.items()}
            shares = share_out(readers, sums, devices, self.divisor)
        self._is_combined = True
        for name, share in shares.items():
            self._tables[name].show(SharedGradient.of(share))

    def skip_step(self, was_on_every_rank: bool) -> None:
        if (was_on_every_rank or self._has_every_rank) and not self._is_combined:
            announce_skip(self.client)
        self.push([])

    def push(self, with_rates: list[tuple[TableGradient, float]]) -> PushResult:
        """Takes one step, and clears the gradients that it has pushed."""
        with self.lock:
            ticket = self.client.push_async(
                Gradient(gradient.table, each.selection.keys, each.rows, each.selection.bags(), lr)
                for gradient, lr in with_rates
                for each in gradient.own_contributions()
            )
            for gradient, _ in with_rates:
                gradient.clear()
        self._must_wait_for_step = self.is_shared
        return ticket.wait()

    def wait_for_step(self) -> None:
        """Makes a read see this worker's last step."""
        if self._must_wait_for_step:
            self.client.wait_for_step()
            self._must_wait_for_step = False

    def set_paused(self, is_paused: bool) -> None:
        if self.is_shared and is_paused != self._is_paused:
            self.client.pause() if is_paused else self.client.unpause()
            self._is_paused = is_paused
