"""What PyTorch may have put around a module."""

from typing import Any

from torch import nn
from torch.nn.parallel import DistributedDataParallel

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def unwrapped(target: Any) -> Any:
    """Strips DDP and torch.compile from a module. Anything else is returned as it is."""
    if isinstance(target, DistributedDataParallel):
        return unwrapped(target.module)
    return unwrapped(target._orig_mod) if hasattr(target, "_orig_mod") else target


def has_hooks(module: nn.Module) -> bool:
    return any(getattr(module, hooks) for hooks in _HOOKS)
