"""Keeps torch.compile away from what it could not trace faithfully."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
import torch._dynamo

_Function = TypeVar("_Function", bound=Callable[..., Any])


def uncompiled(function: _Function) -> _Function:
    """torch.compile breaks its graph around a call, and runs that as it is."""
    return cast(_Function, torch.compiler.disable(function))


def leave_untraced(subclass: type[torch.Tensor]) -> None:
    if hasattr(torch._dynamo.config, "nontraceable_tensor_subclasses"):
        torch._dynamo.config.nontraceable_tensor_subclasses.add(subclass)
