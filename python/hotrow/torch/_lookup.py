"""The base of the modules, and the lookups that tie their tables into autograd."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from hotrow import _arguments
from hotrow._arguments import Handle
from hotrow.client import Client
from hotrow.errors import InvalidArgument
from hotrow.initializers import Initializer
from hotrow.optimizers import Optimizer
from hotrow.table import Lookup, RowPolicy
from hotrow.torch._contributions import Contribution, Selection
from hotrow.torch._gradients import ClientGradients
from hotrow.torch._parameter import ROWS
from hotrow.torch._state_dict import DEFAULT_LIMIT, copy_rows, load_rows

if TYPE_CHECKING:
    from typing_extensions import Self

_is_without_tables: ContextVar[bool] = ContextVar("is_without_tables", default=False)

# The key of a table's ids in a module's state dict, beside ROWS.
_IDS = "ids"

# The optimizer that each client has declared for a table, by the table's name.
_optimizers: WeakKeyDictionary[Client, dict[str, Optimizer]] = WeakKeyDictionary()


class TableModule(Handle, nn.Module):
    """A module whose rows are in `table`.

    Its parameter `trainable` is a single unused number. Whatever freezes that stops this module
    from training the table. The parameter `rows` has the table's gradient.
    """

    def __init__(
        self,
        client: Client,
        name: str,
        dim: int,
        initializer: Initializer,
        seed: int,
        policy: RowPolicy,
        device: torch.device | str | int | None,
    ) -> None:
        super().__init__()
        if not isinstance(client, Client):
            raise InvalidArgument(
                f"{type(self).__name__} takes a hotrow client and a table's name first, where "
                f"PyTorch's takes a number of rows; it got {client!r}"
            )
        self._client = client
        self._declare = partial(
            client.table, name, dim, initializer=initializer, seed=seed, policy=policy
        )
        self.table = self._declare(optimizer=None)
        self.embedding_dim = self.table.dim
        self._policy = policy
        self._is_in_state_dict = True
        self._state_dict_limit = DEFAULT_LIMIT
        self.trainable = nn.Parameter(torch.zeros(1, dtype=torch.float32, device=device))
        self._gradient = ClientGradients.of(client).gradient_of(self.table)
        self._gradient.modules.add(self)
        self.register_parameter(ROWS, self._gradient.parameter)
        self._move_rows_parameter()

    def _use_optimizer(self, optimizer: Optimizer) -> None:
        # Each push brings its own rate, so a new one needs no declaration.
        declared = _optimizers.setdefault(self._client, {})
        earlier = declared.get(self.table.name)
        if earlier is None or replace(earlier, lr=optimizer.lr) != optimizer:
            self._declare(optimizer=optimizer)
            declared[self.table.name] = optimizer

    def _has_had_optimizer(self) -> bool:
        """Whether this client has given the table an optimizer, through any module."""
        return self.table.name in _optimizers.get(self._client, {})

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

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        if (dtype := fn(self.trainable.detach().clone()).dtype) != torch.float32:
            raise InvalidArgument(
                f"table '{self.table.name}' gives float32 and cannot become {dtype}; use autocast"
            )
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
        unexpected.extend(key for key in unknown if key not in keys)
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


# A block has selections of equal length, whose rows go side by side in one matrix.
Block = Sequence[tuple[TableModule, Selection]]


def look_up(blocks: Sequence[Block]) -> list[Tensor]:
    """Fetches a matrix for each block, in one round trip. Modules in training insert new keys."""
    matrices = []
    pulls: list[Lookup] = []
    reads: list[Lookup] = []
    for block in blocks:
        first = block[0][1]
        shape = (len(first), sum(module.embedding_dim for module, _ in block))
        matrices.append(first.keys.new_empty(shape, dtype=torch.float32))
        for (module, selection), rows in zip(block, _columns(matrices[-1], block), strict=True):
            module._gradient.parameter.note_lookup(module.trainable.requires_grad)
            lookup = Lookup(module.table, selection.keys, selection.bags(), rows)
            (pulls if module.training else reads).append(lookup)
    job = blocks[0][0][0]._gradient.job
    job.client._half_loaded.require_none()
    if pulls:
        job.client.pull(pulls)
    if reads:
        job.wait_for_step()
        job.client.read(reads)
    return [_tracked(matrix, block) for matrix, block in zip(matrices, blocks, strict=True)]


def _columns(matrix: Tensor, block: Block) -> Sequence[Tensor]:
    if len(block) == 1:
        return [matrix]
    return matrix.split_with_sizes([module.embedding_dim for module, _ in block], dim=1)


class _Rows(torch.autograd.Function):
    """Makes rows depend on the parameters of their modules, and hands their gradient to the tables.

    The parameters are each trained module's `trainable` and `rows`, in turn.
    """

    @staticmethod
    def forward(
        ctx: Any, rows: list[Tensor], block: Block, trained: list[TableModule], *parameters: Tensor
    ) -> Tensor:
        ctx.block, ctx.trained = block, trained
        ctx.set_materialize_grads(False)
        return rows[0]  # It comes in a list, or autograd would forbid changing it in place.

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return (None,) * len(ctx.needs_input_grad)
        nodes = (node for node, _ in ctx.next_functions)
        # For each module whose table gets the gradient, whether autograd goes on to its `rows`.
        reaches_rows: dict[TableModule, bool] = {}
        results: list[Tensor | None] = [None, None, None]
        for module in ctx.trained:
            to_flag, to_rows = _accumulates(next(nodes), module), _accumulates(next(nodes), module)
            if (to_flag or to_rows) and module.trainable.requires_grad:
                reaches_rows[module] = to_rows
            # Autograd runs the hooks that follow accumulation only if there is a gradient.
            rows = module._gradient.parameter
            results.append(torch.zeros_like(module.trainable))
            results.append(torch.zeros_like(rows) if rows._post_accumulate_grad_hooks else None)
        # Autograd may give the same memory to a dense `grad`, or have it from the caller.
        own = gradient.detach().to_dense().clone(memory_format=torch.contiguous_format)
        for (module, selection), columns in zip(ctx.block, _columns(own, ctx.block), strict=True):
            if module in reaches_rows:
                contribution = Contribution(selection, columns)
                module._gradient.add(contribution, reaches_parameter=reaches_rows[module])
        return tuple(results)


def _accumulates(node: Any, module: TableModule) -> bool:
    """Whether the running backward() adds to the `grad` of the parameter that has this node."""
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # That is its answer for a leaf that autograd.grad() was asked about.
        raise InvalidArgument(
            f"table '{module.table.name}': autograd.grad() cannot return a table's gradient. Use "
            "backward(), or ask for that of hotrow.torch.dense_parameters(model)"
        ) from None


def _tracked(matrix: Tensor, block: Block) -> Tensor:
    trained = [module for module in dict(block) if module.trainable.requires_grad]
    if not trained or not torch.is_grad_enabled():
        return matrix
    parameters = [each for m in trained for each in (m.trainable, m._gradient.parameter)]
    rows: Tensor = _Rows.apply([matrix], block, trained, *parameters)
    return rows


def as_int64(ids: object, what: str) -> Tensor:
    """A flat copy, since the caller may reuse the tensor before step()."""
    if not isinstance(ids, Tensor):
        raise InvalidArgument(f"{what} must be a tensor, not {type(ids).__name__}")
    if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
        raise InvalidArgument(f"{what} must be integers, not {ids.dtype}")
    if ids.is_nested or ids.layout != torch.strided:
        raise InvalidArgument(f"{what} must not be a nested or sparse tensor")
    return ids.to(torch.int64, memory_format=torch.contiguous_format, copy=True).view(-1)
