"""The PyTorch optimizer that pushes the tables' gradients to the shards."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from typing import Any, get_args, overload

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.join import Join, Joinable, JoinHook

from hotrow import _arguments
from hotrow.client import PushResult
from hotrow.errors import InvalidArgument
from hotrow.optimizers import FTRL, Optimizer, WeightDecay
from hotrow.torch._compile import uncompiled
from hotrow.torch._contents import replace_state
from hotrow.torch._ddp import PauseHook
from hotrow.torch._gradients import ClientGradients, TableGradient
from hotrow.torch._state_dict import copy_state, has_state, state_loader
from hotrow.torch._table_module import TableModule, table_modules

# The options of hotrow's optimizers, and those that only PyTorch's have.
_FIXED_OPTIONS = {field.name for kind in get_args(Optimizer) for field in fields(kind)} - {"lr"}
_FIXED_OPTIONS |= {"optimizer", "betas", "dampening", "lr_decay", "maximize"}


@dataclass(frozen=True)
class _Member:
    """One of a SparseOptimizer's tables: its optimizer, and the modules that were given for it."""

    optimizer: Optimizer
    modules: list[TableModule]

    @property
    def is_in_state_dict(self) -> bool:
        return any(module._has_table_entries() for module in self.modules)


class SparseOptimizer(torch.optim.Optimizer, Joinable):
    """Applies `optimizer` to the tables within some modules, at step() and nowhere else.

    As with parameters, they can come in groups: {"params": modules, "lr": ..., "optimizer": ...}.
    Only a group's "lr" can change later. The state is kept with the rows. It starts afresh for a
    table that this client has stepped since it last restored, and is otherwise the table's.

    A table keeps its first kind of optimizer, until you call its set_optimizer.

    Each module has two parameters that stand for its table. `trainable` freezes it. The `grad` of
    `rows` has a row for each distinct id of this step, so another step's cannot be added to it.
    Autograd reaches a collection through one table's `trainable`, so backward(inputs=...) trains
    all of a call's tables or none.

    Among several workers, each holds only a share of that `grad`. Clipping, GradScaler, norms of
    order 1, 2 or infinity, and scaling by a number need nothing more. Any other use fetches from
    the other ranks, so all must do the same before their next collective. Otherwise it raises, at
    once if another rank steps and else after the busy timeout. Under DDP, all ranks or none must
    look at it.
    """

    # Other optimizers pass over the parameters that stand for tables.
    _takes_tables = True

    def __init__(
        self,
        modules: nn.Module | Iterable[nn.Module] | Iterable[dict[str, Any]],
        optimizer: Optimizer,
    ) -> None:
        Joinable.__init__(self)
        self._default = _checked(optimizer)
        # For each client, the names of its tables, and the mask of those in each group.
        self._names: dict[ClientGradients, list[str]] = {}
        self._groups: dict[ClientGradients, dict[int, int]] = {}
        self._members: dict[TableGradient, _Member] = {}
        # The result of the last step. Only a quorum refuses one.
        self.last_push: PushResult | None = None
        listed = _listed(modules)
        has_groups = bool(listed) and all(isinstance(each, dict) for each in listed)
        super().__init__(listed if has_groups else [{"params": listed}], {"lr": optimizer.lr})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        group = dict(param_group)
        optimizer = _checked(group.pop("optimizer", self._default))
        _refuse_fixed_options(group)
        modules = _tables_in(_listed(group["params"]))
        gradients = list(dict.fromkeys(module._gradient for module in modules))
        for gradient in gradients:
            if gradient in self._members:
                raise InvalidArgument(f"table '{gradient.table.name}' is in two groups")
        for module in modules:
            module._use_optimizer(optimizer)
        parameters = [gradient.parameter for gradient in gradients]
        super().add_param_group({"lr": optimizer.lr, **group, "params": parameters})
        for gradient in gradients:
            own = [module for module in modules if module._gradient is gradient]
            self._members[gradient] = _Member(optimizer, own)
            _forget_earlier_optimizer(gradient, self._members[gradient])
            gradient.is_penalized = _has_penalty(optimizer)
            # PyTorch's checkpoints would take a step to fill an optimizer's state that is empty.
            self.state[gradient.parameter] = {}
            job, number = gradient.job, len(self.param_groups) - 1
            job.optimized_tables |= gradient.bit
            self._names.setdefault(job, []).append(gradient.table.name)
            groups = self._groups.setdefault(job, {})
            groups[number] = groups.get(number, 0) | gradient.bit
        together = {job: sum(groups.values()) for job, groups in self._groups.items()}
        for gradient in self._members:
            gradient.stepped_with = together[gradient.job]

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], float]) -> float: ...
    @uncompiled
    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Pushes the gradients, and clears them. In a synchronous job every worker must step."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        for group in self.param_groups:
            _refuse_fixed_options(group)
        Join.notify_join_context(self)
        rates = [_arguments.rate(group["lr"]) for group in self.param_groups]
        for job, groups in self._groups.items():
            self.last_push = job.push([(tables, rates[group]) for group, tables in groups.items()])
            job.client._stepped_tables.update(self._names[job])
        return loss

    @uncompiled
    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradients. If they were not stepped, the other workers go on without them."""
        for job, groups in self._groups.items():
            job.discard(tables := sum(groups.values()), tables)

    def prepare_replay(self) -> bool:
        """Grows the tables for a CUDA graph of a step like the last, on the current stream.

        Call it before the capture and before each replay. If it returns False, take an ordinary
        step instead.

        The rate and each feature's number of ids are fixed at the capture, and its offsets must
        take in all of those ids. padding_idx, mode="max", learned weights, inverse_indices and
        clipping make the host wait, so they cannot be captured.
        """
        return all([job.prepare_replay() for job in self._groups])  # noqa: C419

    @uncompiled
    def state_dict(self) -> dict[str, Any]:
        """Copies each table's optimizer state into "state". One rank can call it alone."""
        try:
            for gradient, member in self._members.items():
                if member.is_in_state_dict:
                    limit = max(module._state_dict_limit for module in member.modules)
                    state = copy_state(gradient.job, gradient.table, member.optimizer, limit)
                    self.state[gradient.parameter] = state
            return super().state_dict()
        finally:
            self._empty_state()

    def _empty_state(self) -> None:
        self.state.update({gradient.parameter: {} for gradient in self._members})

    @uncompiled
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Every rank calls it, before or after the model's. It leaves the rows' weights alone."""
        numbers = [number for group in state_dict["param_groups"] for number in group["params"]]
        if len(numbers) != len(self._members):
            raise InvalidArgument(
                f"the state dict is for {len(numbers)} tables, and not {len(self._members)}"
            )
        loaders = []
        for number, (gradient, member) in zip(numbers, self._members.items(), strict=True):
            if entry := state_dict["state"].get(number):
                loaders.append(state_loader(gradient.job, gradient.table, member.optimizer, entry))
            elif member.is_in_state_dict and has_state(member.optimizer):
                raise InvalidArgument(
                    f"the state dict lacks the optimizer state of table '{gradient.table.name}'; "
                    "hotrow.torch.configure_state_dict(model, tables=False) does without it"
                )
        # PyTorch would turn the ids into floats.
        super().load_state_dict({**state_dict, "state": {}})
        self._empty_state()
        for load in loaders:
            load()

    def join_hook(self, **options: Any) -> JoinHook:
        return PauseHook(self._groups, self, JoinHook())

    @property
    def join_device(self) -> torch.device:
        """The CPU if the process group has a back end for it, and otherwise this rank's GPU."""
        # The configuration reads "cpu:gloo,cuda:nccl", however the back ends were asked for.
        if any(pair.startswith("cpu:") for pair in dist.get_backend_config().split(",")):
            return torch.device("cpu")
        devices = [torch.device(job.client.device) for job in self._groups]
        devices += [each.device for each in self._members]
        return next((each for each in devices if each.type == "cuda"), torch.device("cuda"))

    @property
    def join_process_group(self) -> Any:
        return dist.group.WORLD


def _forget_earlier_optimizer(gradient: TableGradient, member: _Member) -> None:
    """The ranks need not meet for this, since no step is applied without rank 0's push."""
    client = gradient.job.client
    is_stale = gradient.table.name in client._stepped_tables
    if is_stale and has_state(member.optimizer) and client.rank == 0:
        gradient.job.wait_for_step()
        replace_state(gradient.table, None, 0, lambda: None)
    client._stepped_tables.discard(gradient.table.name)


def _checked(optimizer: Any) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise InvalidArgument(
            f"the optimizer must be one of hotrow's, such as hotrow.Adagrad(), not {optimizer!r}"
        )
    return optimizer


def _refuse_fixed_options(group: dict[str, Any]) -> None:
    """A group may hold any key, but one that looks like an option must not be ignored."""
    if fixed := group.keys() & _FIXED_OPTIONS:
        raise InvalidArgument(
            f"give a group's '{min(fixed)}' within its \"optimizer\", when the group is made; "
            "only 'lr' can change later"
        )


def _has_penalty(optimizer: Optimizer) -> bool:
    if isinstance(optimizer, FTRL):
        return any((optimizer.l1, optimizer.l2, optimizer.l2_shrinkage))
    decay = optimizer.weight_decay
    return (decay.rate if isinstance(decay, WeightDecay) else decay) != 0


def _listed(modules: Any) -> list[Any]:
    is_single = isinstance(modules, nn.Module | dict) or not isinstance(modules, Iterable)
    return [modules] if is_single else list(modules)


def _tables_in(modules: list[Any]) -> list[TableModule]:
    if not all(isinstance(each, nn.Module) for each in modules):
        raise InvalidArgument("a SparseOptimizer takes modules, and not their parameters")
    found = [table for module in modules for table in table_modules(module)]
    if not found:
        raise InvalidArgument("there is no module of hotrow.torch among those to optimize")
    return found
