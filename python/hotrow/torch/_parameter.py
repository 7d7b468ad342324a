"""The parameter through which PyTorch's tools reach a table's gradient."""

from __future__ import annotations

import functools
import itertools
import sys
import traceback
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from hotrow.errors import InvalidArgument
from hotrow.table import Table
from hotrow.torch._compile import leave_untraced, uncompiled

# What a module calls its table's RowsParameter.
ROWS = "rows"
# The parameter's value is too small to show in a norm of the weights. It is not zero, so that a
# penalty on it has a gradient, by which the penalty is noticed.
_PLACEHOLDER = 2.0**-20


class GradientSource(Protocol):
    """Holds a table's gradient for its RowsParameter. TableGradient is the one that does."""

    table: Table
    modules: Any
    hooks: Any
    later_hooks: Any
    job: Any
    was_given_to_dense_optimizer: bool

    @property
    def is_open(self) -> bool: ...
    def watch_hooks(self) -> None: ...
    def summed(self) -> Tensor | None: ...
    def overwrite(self, value: Tensor, /) -> None: ...
    def discard(self) -> None: ...


class RowsParameter(nn.Parameter):
    """Stands for a table wherever PyTorch looks for a `grad`, which is one row for each key.

    Its own value means nothing. All the modules of a table share it, as they would a tied weight.
    """

    source: GradientSource
    # What requires_grad was last set to, or last seen to be at a lookup.
    _is_wanted = True
    _checked_version = 0

    @staticmethod
    def of(source: GradientSource) -> RowsParameter:
        shape = (1, source.table.dim)
        value = torch.full(shape, _PLACEHOLDER, dtype=torch.float32, device="cpu")
        parameter = RowsParameter(value)
        parameter.source = source
        return parameter

    @property
    @uncompiled
    def grad(self) -> Tensor | None:
        if not self.source.is_open:
            return None
        # Module.zero_grad() reads a gradient before it drops it, and has no hook. To answer it
        # would sum the gradient in vain, and give this rank a share of the others' to push.
        if _is_called_by(nn.Module.zero_grad):
            self.source.discard()
        return self.source.summed()

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is None:
            self.source.discard()
        else:
            self.source.overwrite(value)

    @property
    def data(self) -> Tensor:
        """Unlike PyTorch's, it shares the counter by which require_unwritten sees a write."""
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        if value.device != self.device:
            self.move_to(value.device)  # That is how FSDP moves a buffer.
        else:
            self._checked_version = -1

    def move_to(self, device: torch.device) -> None:
        vars(torch._C.TensorBase)["data"].__set__(self, self.detach().to(device))

    def note_lookup(self, is_trained: bool) -> None:
        self._is_wanted = is_trained
        self.require_unwritten()

    def require_unwritten(self) -> None:
        """Raises once after a write, which was meant for the rows and has not reached them."""
        if self._version != self._checked_version:
            self._checked_version = self._version
            raise InvalidArgument(
                f"table '{self.source.table.name}': its parameter `rows` was written to, but that "
                "does not hold the rows. Loop over hotrow.torch.dense_parameters(model), and set "
                "rows with `initializer=`, load_state_dict() or the table's assign()"
            )

    @property
    def requires_grad(self) -> bool:
        """Whether any module trains the table. Autograd's own flag is always set.

        A loop that saves and clears each flag in turn must not find this one cleared already, so
        it follows the modules' only at their next lookup.
        """
        return self._is_wanted or any(each.trainable.requires_grad for each in self.source.modules)

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        self._is_wanted = value
        # A loop over one module's parameters has just set its `trainable`, and means no other.
        flags = [module.trainable for module in self.source.modules]
        if all(flag.requires_grad != value for flag in flags):
            for flag in flags:
                flag.requires_grad = value

    def requires_grad_(self, mode: bool = True) -> RowsParameter:
        self.requires_grad = mode
        return self

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """The hook gets the gradient of each backward(), with one row for each key."""
        return self._add_hook(self.source.hooks, hook)

    def register_post_accumulate_grad_hook(self, hook: Callable[[Tensor], None]) -> RemovableHandle:
        return self._add_hook(self.source.later_hooks, hook)

    def _add_hook(self, hooks: dict[int, Any], hook: Callable[[Tensor], object]) -> RemovableHandle:
        handle = RemovableHandle(hooks)
        hooks[handle.id] = hook
        self.source.watch_hooks()
        return handle

    def __deepcopy__(self, memo: dict[int, Any]) -> nn.Parameter:
        return nn.Parameter(self.detach().clone(), self.requires_grad)


leave_untraced(RowsParameter)


def _is_called_by(function: Callable[..., object]) -> bool:
    """Whether `function` called this one's caller, perhaps through a wrapper or two."""
    frames = itertools.islice(traceback.walk_stack(sys._getframe(2)), 3)
    return any(frame.f_code is function.__code__ for frame, _ in frames)


def _keep_tables_from_dense_optimizers() -> None:
    """Makes PyTorch's optimizers pass over the tables among the parameters that they are given.

    One that held a table would drop its gradient in zero_grad(), and have GradScaler unscale it a
    second time. Neither of those has a hook, and nor has the building of an optimizer.
    """
    add_param_group = torch.optim.Optimizer.add_param_group

    def is_dense(entry: Any) -> bool:
        parameter = entry[-1] if isinstance(entry, tuple) else entry  # It may come with its name.
        if isinstance(parameter, RowsParameter):
            parameter.source.was_given_to_dense_optimizer = True
            parameter.source.job.has_new_dense_optimizer = True
        return not isinstance(parameter, RowsParameter)

    @functools.wraps(add_param_group)
    def add_dense_group(self: torch.optim.Optimizer, param_group: dict[str, Any]) -> None:
        given = param_group.get("params") if isinstance(param_group, dict) else None
        # What is malformed is left for PyTorch to refuse.
        if not getattr(self, "_takes_tables", False) and not isinstance(given, set | None):
            listed = [given] if isinstance(given, Tensor) else given
            param_group["params"] = list(filter(is_dense, listed))
        add_param_group(self, param_group)

    torch.optim.Optimizer.add_param_group = add_dense_group  # type: ignore[method-assign]


_keep_tables_from_dense_optimizers()
