"""The base of the modules, and the lookups that tie their tables into autograd."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from hotrow._arguments import Handle
from hotrow.client import Client
from hotrow.errors import InvalidArgument
from hotrow.initializers import Initializer
from hotrow.optimizers import Optimizer
from hotrow.table import Lookup, RowPolicy
from hotrow.torch._gradients import ROWS, Job, Piece, Selection

if TYPE_CHECKING:
    from typing_extensions import Self

# Whether the rows are being saved too.
is_saving_tables: ContextVar[bool] = ContextVar("is_saving_tables", default=False)

# By table.
_optimizers: WeakKeyDictionary[Client, dict[str, Optimizer]] = WeakKeyDictionary()


class TableModule(Handle, nn.Module):
    """A module whose rows are in `table`.

    Its parameter `trainable` is a single unused number. Whatever freezes that freezes the table.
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
        self._declare = partial(
            client.table, name, dim, initializer=initializer, seed=seed, policy=policy
        )
        self.table = self._declare(optimizer=None)
        self.embedding_dim = self.table.dim
        self.trainable = nn.Parameter(torch.zeros(1, dtype=torch.float32, device=device))
        self.register_parameter(ROWS, None)
        self._gradient = Job.of(client).gradient_of(self.table)
        self._gradient.modules.add(self)

    def _use_optimizer(self, optimizer: Optimizer) -> None:
        # Each push brings its own rate, so a new one needs no declaration.
        declared = _optimizers.setdefault(self.table.client, {})
        earlier = declared.get(self.table.name)
        if earlier is None or replace(earlier, lr=optimizer.lr) != optimizer:
            self._declare(optimizer=optimizer)
            declared[self.table.name] = optimizer

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            if name == "weight":
                raise AttributeError(
                    f"{type(self).__name__} has no `weight`. Its rows are in `.table`; choose "
                    "their first values with `initializer=`, and freeze them with requires_grad_()"
                )
            return super().__getattr__(name)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        if (dtype := fn(self.trainable.detach().clone()).dtype) != torch.float32:
            raise InvalidArgument(
                f"table '{self.table.name}' gives float32 and cannot become {dtype}; use autocast"
            )
        nn.Module._apply(self, fn, recurse)
        return self

    def _save_to_state_dict(self, *arguments: Any) -> None:
        if not is_saving_tables.get():
            warnings.warn(
                "state_dict() does not hold the rows of hotrow's tables; hotrow.torch.save() saves "
                "them together with it",
                stacklevel=1,
            )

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
        unexpected.extend(key for key in state if key.startswith(prefix))


def table_modules(module: nn.Module) -> list[TableModule]:
    return [each for each in module.modules() if isinstance(each, TableModule)]


# Selections of equal length, whose rows go side by side in one matrix.
Block = Sequence[tuple[TableModule, Selection]]


def look_up(blocks: Sequence[Block]) -> list[Tensor]:
    """A matrix for each block, in one round trip. Modules that are in training insert new keys."""
    matrices = []
    pulls: list[Lookup] = []
    reads: list[Lookup] = []
    for block in blocks:
        first = block[0][1]
        shape = (len(first), sum(module.embedding_dim for module, _ in block))
        matrices.append(first.keys.new_empty(shape, dtype=torch.float32))
        for (module, selection), rows in zip(block, _columns(matrices[-1], block), strict=True):
            lookup = Lookup(module.table, selection.keys, selection.bags(), rows)
            (pulls if module.training else reads).append(lookup)
    job = blocks[0][0][0]._gradient.job
    if pulls:
        job.client.pull(pulls)
    if reads:
        job.catch_up()
        job.client.read(reads)
    return [_tracked(matrix, block) for matrix, block in zip(matrices, blocks, strict=True)]


def _columns(matrix: Tensor, block: Block) -> Sequence[Tensor]:
    if len(block) == 1:
        return [matrix]
    return matrix.split_with_sizes([module.embedding_dim for module, _ in block], dim=1)


class _Rows(torch.autograd.Function):
    """Makes rows depend on a leaf of their shape, and on their modules' parameters."""

    @staticmethod
    def forward(ctx: Any, rows: list[Tensor], leaf: Tensor, *parameters: Tensor) -> Tensor:
        ctx.parameters = parameters
        return rows[0]  # It comes in a list, or autograd would forbid changing it in place.

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, gradient, *map(torch.zeros_like, ctx.parameters)


def _tracked(matrix: Tensor, block: Block) -> Tensor:
    trained = {module for module, _ in block if module.trainable.requires_grad}
    if not trained or not torch.is_grad_enabled():
        return matrix

    def collect(leaf: Tensor) -> None:
        assert leaf.grad is not None
        gradient, leaf.grad = leaf.grad.detach(), None
        for (module, selection), rows in zip(block, _columns(gradient, block), strict=True):
            if module in trained:
                module._gradient.add(Piece(selection, rows))

    # It takes no memory. Being a leaf, it gets a gradient from backward() but not autograd.grad().
    leaf = matrix.new_empty_strided(matrix.shape, (0, 0)).requires_grad_()
    leaf.register_post_accumulate_grad_hook(collect)
    rows: Tensor = _Rows.apply([matrix], leaf, *(module.trainable for module in trained))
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
