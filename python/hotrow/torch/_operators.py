"""The operators hotrow::lookup and hotrow::accumulate, and the autograd function that joins them.

They pass each other only tensors and numbers, so torch.compile can trace a module whole.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hotrow.errors import InvalidArgument
from hotrow.torch._compile import uncompiled
from hotrow.torch._features import Features, of_each
from hotrow.torch._selection import (
    OFFSETS_RULE,
    IdLists,
    Selection,
    are_offsets_valid,
    selection_like,
)

_library = torch.library.Library("hotrow", "DEF")
# A compiler that replayed these in a CUDA graph of its own would skip their work on the host.
_TAGS = (torch.Tag.cudagraph_unsafe,) if hasattr(torch.Tag, "cudagraph_unsafe") else ()


def _define(schema: str, implementation: Any, fake: Any) -> Any:
    name = schema.partition("(")[0]
    _library.define(schema, tags=(torch.Tag.pt2_compliant_tag, *_TAGS))
    _library.impl(name, uncompiled(implementation), "CompositeExplicitAutograd")
    torch.library.register_fake(f"hotrow::{name}", fake, lib=_library)
    return getattr(torch.ops.hotrow, name).default


def _token() -> Tensor | None:
    """Returns a new argument for each call that is being compiled, and otherwise None.

    A compiler merges calls whose arguments are equal, but both operators have effects on the
    tables. It never takes two empty tensors to be equal.
    """
    return torch.empty(0, device="cpu") if torch.compiler.is_compiling() else None


def _look_up(
    handle: Tensor,
    token: Tensor | None,
    training: list[bool],
    shape: list[int],
    dtype: torch.dtype,
    drops_padding: bool,
    *fields: Any,
) -> tuple[Tensor, ...]:
    lists = IdLists(*fields)
    rows = lists.ids.new_empty(shape, dtype=dtype)
    return rows, *Features.of(handle).look_up(lists, rows, training, drops_padding)


def _fake_look_up(*arguments: Any) -> tuple[Tensor, ...]:
    _, _, _, shape, dtype, drops_padding, *fields = arguments
    lists = IdLists(*fields)
    return lists.ids.new_empty(shape, dtype=dtype), *selection_like(lists, drops_padding)


def _accumulate(
    handle: Tensor,
    token: Tensor | None,
    gradient: Tensor,
    trained: list[bool],
    dtype: torch.dtype,
    device: torch.device,
    *tensors: Tensor,
) -> Tensor:
    features = Features.of(handle)
    if _will_get_gradient(features.modules[features.anchor_among(trained)]):
        # A compiled graph reuses the memory of whatever it has finished with.
        selection = Selection(*(tensors if token is None else map(Tensor.clone, tensors)))
        features.accumulate(selection, gradient, trained)
    return torch.zeros(1, dtype=dtype, device=device)


def _fake_accumulate(*arguments: Any) -> Tensor:
    dtype, device = arguments[4:6]
    return torch.empty(1, dtype=dtype, device=device)


def _will_get_gradient(module: Any) -> bool:
    """Whether the running backward() is one that adds to the `grad` of the module's `trainable`.

    A compiled graph computes all of its gradients, whichever of them were asked for.
    """
    flag = module._parameters["trainable"]
    for node, _ in getattr(torch._C._current_autograd_node(), "next_functions", ()):
        if getattr(node, "variable", None) is flag:
            try:
                return bool(torch._C._will_engine_execute_node(node))
            except RuntimeError:  # That is its answer for a leaf that autograd.grad() asks about.
                raise InvalidArgument(
                    f"table '{module.table.name}': autograd.grad() cannot return a table's "
                    "gradient. Use backward(), or ask for that of "
                    "hotrow.torch.dense_parameters(model)"
                ) from None
    return True


def _check_offsets(offsets: Tensor, count: int, what: str) -> Tensor:
    if not are_offsets_valid(offsets, count):
        raise InvalidArgument(f"{what}: {OFFSETS_RULE}")
    return offsets.to(torch.int64, copy=True)


# The arguments from `ids` on are those of IdLists. It returns the rows and then a Selection.
_lookup_operator = _define(
    "lookup(Tensor handle, Tensor? token, bool[] training, SymInt[] shape, ScalarType dtype, "
    "bool drops_padding, Tensor ids, SymInt[] bounds, int[] sources, Tensor? offsets, "
    "SymInt[] bag_counts, Tensor? weights, bool are_joined, bool may_stop_short, "
    "Tensor? is_wanted) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    _look_up,
    _fake_look_up,
)
# It returns the gradient of `trainable`, for whose sake a compiler keeps the call.
_accumulate_operator = _define(
    "accumulate(Tensor handle, Tensor? token, Tensor gradient, bool[] trained, ScalarType dtype, "
    "Device device, Tensor keys, Tensor offsets, Tensor weights, Tensor places) -> Tensor",
    _accumulate,
    _fake_accumulate,
)
# It takes offsets that include the last, and returns them as int64 if they are safe.
checked_offsets = _define(
    "checked_offsets(Tensor offsets, SymInt count, str what) -> Tensor",
    _check_offsets,
    lambda offsets, count, what: offsets.new_empty(offsets.shape, dtype=torch.int64),
)


class _Rows(torch.autograd.Function):
    """Makes a call's rows depend on the `trainable` of one of its tables."""

    @staticmethod
    def forward(
        ctx: Any, flag: Tensor, handle: Tensor, trained: list[bool], arguments: Sequence[Any]
    ) -> Tensor:
        rows, *ctx.selection = _lookup_operator(handle, _token(), *arguments)
        ctx.handle = handle
        ctx.options = trained, flag.dtype, flag.device
        if not torch.compiler.is_compiling():
            ctx.set_materialize_grads(False)
        result: Tensor = rows
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return None, None, None, None
        if not torch.compiler.is_compiling():
            gradient = gradient.detach().to_dense()
        zero = _accumulate_operator(ctx.handle, _token(), gradient, *ctx.options, *ctx.selection)
        return zero, None, None, None


def look_up(
    features: Features, lists: IdLists, shape: list[int], dtype: torch.dtype, drops_padding: bool
) -> Tensor:
    """A matrix gets the features side by side, and any other shape each one's rows in turn."""
    arguments = (of_each(features.modules, "training"), shape, dtype, drops_padding, *lists)
    if torch.is_grad_enabled():
        flags = features.flags()
        if any(trained := of_each(flags, "requires_grad")):
            flag = flags[features.anchor_among(trained)]
            tracked: Tensor = _Rows.apply(flag, features.handle, trained, arguments)
            return tracked
    rows: Tensor = _lookup_operator(features.handle, _token(), *arguments)[0]
    return rows
