"""The tensor that a table's `grad` is among several workers."""

from __future__ import annotations

import copy
import math
from typing import Any

import torch
from torch import Tensor
from torch.utils import _foreach_utils
from torch.utils._pytree import tree_map_only

from hotrow.errors import InvalidArgument
from hotrow.torch._compile import leave_untraced, uncompiled
from hotrow.torch._shares import GradientShare, norms_of

_aten = torch.ops.aten

# These operators change a tensor or a list of them in place. Where their other arguments are single
# numbers, they need only the worker's own rows. Each is listed with its form for one tensor.
_SCALINGS = {
    _aten.mul_: _aten.mul_,
    _aten.div_: _aten.div_,
    _aten._foreach_mul_: _aten.mul_,
    _aten._foreach_div_: _aten.div_,
}
_CHANGES = {
    _aten.clamp_: _aten.clamp_,
    _aten.clamp_min_: _aten.clamp_min_,
    _aten.clamp_max_: _aten.clamp_max_,
    _aten.nan_to_num_: _aten.nan_to_num_,
    _aten._foreach_clamp_min_: _aten.clamp_min_,
    _aten._foreach_clamp_max_: _aten.clamp_max_,
}
_ZEROINGS = {_aten.zero_: _aten.zero_, _aten._foreach_zero_: _aten.zero_}
_IN_PLACE = _SCALINGS | _CHANGES | _ZEROINGS


def _on_whole(name: str) -> Any:
    """Returns a method for one of Tensor's that reads memory and runs no operator."""

    def method(self: SharedGradient, *arguments: Any, **options: Any) -> Any:
        return getattr(self.share.whole(), name)(*arguments, **options)

    return method


class SharedGradient(Tensor):
    """Acts as a table's whole averaged gradient, while this worker holds only its share.

    The operators that clipping and GradScaler use work on the share. Any other first fetches the
    other workers' rows, so it raises unless they run one too.
    """

    share: GradientShare

    @staticmethod
    def of(share: GradientShare) -> SharedGradient:
        rows = share.held
        shape = (share.count, rows.shape[1])
        # PyTorch could not make it a view of another, as detach() does, in inference mode.
        with torch.inference_mode(False):
            gradient: SharedGradient = Tensor._make_wrapper_subclass(
                SharedGradient, shape, dtype=rows.dtype, device=rows.device
            )
        gradient.share = share
        return gradient

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return _run(operator, args, kwargs or {})

    tolist = _on_whole("tolist")
    numpy = _on_whole("numpy")
    data_ptr = _on_whole("data_ptr")
    untyped_storage = _on_whole("untyped_storage")
    __dlpack__ = _on_whole("__dlpack__")
    __reduce_ex__ = _on_whole("__reduce_ex__")

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return copy.deepcopy(self.share.whole(), memo)

    def __repr__(self) -> str:  # type: ignore[override]
        """A debugger or a traceback may call it on one rank, so it fetches nothing."""
        if self.share.is_whole:
            return repr(self.share.whole())
        return f"SharedGradient(table='{self.share.name}', size={tuple(self.shape)})"

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        if not isinstance(value, SharedGradient) or value.share is not self.share:
            if value.shape != self.shape:
                raise InvalidArgument(f"table '{self.share.name}': a new grad must be like the old")
            self.copy_(value.detach())


leave_untraced(SharedGradient)
# Or else one table among the parameters would have PyTorch clip all the others one at a time.
_foreach_utils._foreach_supported_types.append(SharedGradient)


@uncompiled
def _run(operator: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    kind = operator.overloadpacket
    first, *rest = arguments or (None,)
    tensors = list(first) if isinstance(first, list | tuple) else [first]
    if kind in (_aten.detach, _aten.alias) or (kind is _aten.view and rest == [list(first.shape)]):
        return SharedGradient.of(first.share)
    if torch.Tag.inplace_view in operator.tags:
        raise InvalidArgument(f"a table's grad keeps its shape and memory, so it refuses {kind}")
    if any(map(_is_partial, tensors)) and all(map(_is_number, rest)):
        if kind in _IN_PLACE and not options:
            _change(operator, tensors, rest)
            return None if isinstance(first, list | tuple) else first
        if operator is _aten._amp_foreach_non_finite_check_and_unscale_.default:
            return _unscale(tensors, *rest)
        if operator is _aten._foreach_norm.Scalar:
            return _norms(tensors, *rest, **options)
        # Its arguments are the order, the dimensions and whether to keep them.
        if operator is _aten.linalg_vector_norm.default and not any(rest[1:]):
            return _norms(tensors, *rest[:1], **options)[0]
    # For an operator that works in place, PyTorch itself returns the caller's tensor.
    arguments, options = tree_map_only(SharedGradient, _plain, (arguments, options))
    return operator(*arguments, **options)


def _plain(tensor: Tensor) -> Tensor:
    return tensor.share.whole() if isinstance(tensor, SharedGradient) else tensor


def _is_partial(value: object) -> bool:
    return isinstance(value, SharedGradient) and not value.share.is_whole


def _is_number(value: object) -> bool:
    """Whether an argument is the same for every value of a tensor."""
    if isinstance(value, Tensor):
        return value.numel() == 1 and value.dim() <= 1 and not isinstance(value, SharedGradient)
    return not isinstance(value, list | tuple)


def _separate(tensors: list[Any]) -> tuple[list[GradientShare], list[Tensor]]:
    """Returns the shares of the tensors that are partial, and the others as plain tensors."""
    shares = [each.share for each in tensors if _is_partial(each)]
    return shares, [_plain(each) for each in tensors if not _is_partial(each)]


def _change(operator: Any, tensors: list[Tensor], numbers: list[Any]) -> None:
    kind = operator.overloadpacket
    shares, others = _separate(tensors)
    if others:
        operator(others, *numbers)
    for share in shares:
        if kind in _ZEROINGS:
            share.zero()
        else:
            apply = share.scale if kind in _SCALINGS else share.change
            apply(lambda tensor: _IN_PLACE[kind](tensor, *numbers))


def _norms(tensors: list[Tensor], order: float = 2, dtype: Any = None) -> list[Tensor]:
    shares, others = _separate(tensors)
    ours = (norm.to(dtype or torch.float32, copy=True) for norm in norms_of(shares, float(order)))
    options = {} if dtype is None else {"dtype": dtype}
    theirs = iter(torch._foreach_norm(others, order, **options) if others else ())
    return [next(ours if _is_partial(each) else theirs) for each in tensors]


def _unscale(tensors: list[Tensor], found_inf: Tensor, inverse_scale: Tensor) -> None:
    """A gradient is finite if its largest magnitude is, so PyTorch checks that in its place."""
    shares, others = _separate(tensors)
    largest = [norm.float() for norm in norms_of(shares, math.inf)]
    torch._amp_foreach_non_finite_check_and_unscale_(others + largest, found_inf, inverse_scale)
    for share in shares:
        share.scale(lambda tensor: tensor.mul_(inverse_scale))
