"""The base of the modules that have one table."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from hotrow import _arguments
from hotrow._arguments import Handle
from hotrow.client import Client
from hotrow.errors import InvalidArgument
from hotrow.initializers import Initializer
from hotrow.optimizers import Optimizer
from hotrow.table import RowPolicy
from hotrow.torch._contributions import DTYPES
from hotrow.torch._gradients import ClientGradients
from hotrow.torch._parameter import ROWS
from hotrow.torch._state_dict import DEFAULT_LIMIT, copy_rows, load_rows

if TYPE_CHECKING:
    from typing_extensions import Self

_is_without_tables: ContextVar[bool] = ContextVar("is_without_tables", default=False)

# The key of a table's ids in a module's state dict, beside ROWS.
_IDS = "ids"


class TableModule(Handle, nn.Module):
    """A module whose rows are in `table`.

    Its parameter `trainable` is a single unused number. Whatever freezes that stops this module
    from training the table, and unless the module was given a dtype, its outputs have that
    parameter's. The parameter `rows` has the table's gradient.
    """

    padding_idx: int | None = None
    # PyTorch's checkpoints look for an attribute of the name of each entry in a state dict.
    ids = None

    def __init__(
        self,
        client: Client,
        name: str,
        dim: int,
        initializer: Initializer,
        seed: int,
        policy: RowPolicy,
        device: torch.device | str | int | None,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        self._title = f"table '{name}'"
        self._require_output_dtype(dtype or torch.float32)
        if not isinstance(client, Client):
            raise InvalidArgument(
                f"{type(self).__name__} takes a hotrow client and a table's name first, where "
                f"PyTorch's takes a number of rows; it got {client!r}"
            )
        self._client = client
        self._declare = partial(client.table, dim=dim, initializer=initializer, seed=seed)
        self.table = self._declare(name, optimizer=None, policy=policy)
        self.embedding_dim = self.table.dim
        self._is_in_state_dict = True
        self._state_dict_limit = DEFAULT_LIMIT
        self.trainable = nn.Parameter(torch.zeros(1, dtype=torch.float32, device=device))
        self._chosen_dtype = dtype
        self._gradient = ClientGradients.of(client).gradient_of(self.table)
        self._gradient.modules.add(self)
        self.register_parameter(ROWS, self._gradient.parameter)
        self._move_rows_parameter()

    @property
    def _policy(self) -> RowPolicy:
        return self._client._declared_policies[self.table.name]

    def _require_output_dtype(self, dtype: torch.dtype) -> None:
        if dtype not in DTYPES:
            raise InvalidArgument(
                f"{self._title} gives float32, float16 or bfloat16, and cannot become {dtype}"
            )

    def _output_dtype(self, device: torch.device | None = None) -> torch.dtype:
        """Autocast counts if it is on for `device`."""
        if (
            device is not None
            and self._chosen_dtype is None
            and torch.is_autocast_enabled(device.type)
        ):
            return torch.get_autocast_dtype(device.type)
        flag: Any = self._parameters["trainable"]
        dtype: torch.dtype = flag.dtype
        return self._chosen_dtype or dtype

    def _protect_others_padding(self) -> None:
        """Keeps this module's pull from giving a random row to another module's padding."""
        if len(modules := self._gradient.modules) > 1:
            for key in {each._kept_padding for each in modules} - {self.padding_idx, None}:
                self._make_padding_row(key)

    @property
    def _kept_padding(self) -> int | None:
        """The padding id, if the module returns its row."""
        return None

    def _make_padding_row(self, key: int) -> None:
        """Gives the padding a row of zeros, unless it has one that was restored or pretrained."""
        self._gradient.job.wait_for_step()
        if not self.table.read(key).any():
            self.table.assign(key, [0.0] * self.embedding_dim)

    def _use_optimizer(self, optimizer: Optimizer) -> None:
        # Each push brings its own rate, so a new one needs no declaration.
        declared = self._client._declared_optimizers
        earlier = declared.get(self.table.name)
        if earlier is None or replace(earlier, lr=optimizer.lr) != optimizer:
            self._declare(self.table.name, optimizer=optimizer, policy=self._policy)
            declared[self.table.name] = optimizer

    def _has_had_optimizer(self) -> bool:
        """Whether this client has given the table an optimizer, through any module."""
        return self.table.name in self._client._declared_optimizers

    def _has_table_entries(self) -> bool:
        """Whether state dicts are to have entries for the table."""
        return self._is_in_state_dict and not _is_without_tables.get()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            self._refuse_weight(name)
            return super().__getattr__(name)

        def __setattr__(self, name: str, value: object) -> None:
            self._refuse_weight(name)
            super().__setattr__(name, value)

    def _refuse_weight(self, name: str) -> None:
        if name == "weight":
            raise AttributeError(
                f"{type(self).__name__} has no `weight`. Its rows are in `.table`; choose "
                "their first values with `initializer=`, and freeze them with requires_grad_()"
            )

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, nn.Parameter]]:
        """Tools that go module by module, as DDP and FSDP do, find `rows` among the buffers.

        They then save and move it, and leave its gradient to the shards.
        """
        listed = super().named_parameters(prefix, recurse, remove_duplicate)
        return (each for each in listed if recurse or each[1] is not self._gradient.parameter)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        yield from super().named_buffers(prefix, recurse, remove_duplicate)
        if not recurse:
            rows, start = self._gradient.parameter, prefix and f"{prefix}."
            yield start + _IDS, torch.empty(0, dtype=torch.int64, device=rows.device)
            yield start + ROWS, rows

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        dtype = fn(self.trainable.detach().to(self._output_dtype(), copy=True)).dtype
        self._require_output_dtype(dtype)
        self._chosen_dtype = self._chosen_dtype and dtype
        # PyTorch would convert the table's gradient too, and might replace the parameter.
        self._parameters[ROWS] = None
        try:
            nn.Module._apply(self, fn, recurse)
        finally:
            self._parameters[ROWS] = self._gradient.parameter
        self._move_rows_parameter()
        return self

    def _move_rows_parameter(self) -> None:
        """DDP insists that all parameters are on one device."""
        if not self.trainable.is_meta:
            self._gradient.parameter.move_to(self.trainable.device)

    @contextmanager
    def _without_stand_ins(self) -> Iterator[None]:
        """Leaves only the parameters that a subclass has added, for nn.Module to deal with."""
        stand_ins = {name: self._parameters[name] for name in ("trainable", ROWS)}
        self._parameters.update(dict.fromkeys(stand_ins))
        try:
            yield
        finally:
            self._parameters.update(stand_ins)

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        self._gradient.parameter.require_unwritten()
        with self._without_stand_ins():
            nn.Module._save_to_state_dict(self, state, prefix, keep_vars)
        if self._has_table_entries():
            copies = copy_rows(self._gradient.job, self.table, self._state_dict_limit)
            state[prefix + _IDS], state[prefix + ROWS] = copies
            # It means nothing, but PyTorch's checkpoints expect an entry for each parameter.
            state[prefix + "trainable"] = self.trainable.detach()

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: object,
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        keys = [prefix + _IDS, prefix + ROWS]
        unknown: list[str] = []
        with self._without_stand_ins():
            nn.Module._load_from_state_dict(
                self, state, prefix, metadata, strict, missing, unknown, errors
            )
        unexpected.extend(key for key in unknown if key not in [*keys, prefix + "trainable"])
        absent = [key for key in keys if key not in state]
        if not absent:
            load_rows(self._gradient.job, self.table, *(state[key] for key in keys))
        elif len(absent) == 1:
            errors.append(f'"{keys[0]}" and "{keys[1]}" can only be loaded together')
        elif self._has_table_entries():
            missing.extend(absent)


def table_modules(module: nn.Module) -> list[TableModule]:
    return [each for each in module.modules() if isinstance(each, TableModule)]


@contextmanager
def without_tables() -> Iterator[None]:
    """Leaves the tables out of state dicts, while a checkpoint saves or loads them itself."""
    token = _is_without_tables.set(True)
    try:
        yield
    finally:
        _is_without_tables.reset(token)


def configure_state_dict(
    module: nn.Module, *, tables: bool = True, limit: int = DEFAULT_LIMIT
) -> None:
    """Sets what the state dicts of models and SparseOptimizers hold of the tables in `module`.

    With `tables=False` they hold nothing, and loading expects nothing. Otherwise state_dict()
    raises for a table that has more than `limit` bytes of ids and weights.
    """
    limit = _arguments.count(limit, "limit")
    for each in table_modules(module):
        each._is_in_state_dict, each._state_dict_limit = tables, limit


def dense_parameters(module: nn.Module) -> Iterator[nn.Parameter]:
    """Returns the module's parameters, without those that stand for a table."""
    stand_ins = {
        each for m in table_modules(module) for each in (m.trainable, m._gradient.parameter)
    }
    return (each for each in module.parameters() if each not in stand_ins)
