"""What FSDP2 needs. It makes parameters into DTensors, which do not mix with plain tensors."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from hotrow.torch._attachments import map_leaves


def _library() -> Any:
    """It imports nothing, since no DTensor exists unless the program has."""
    return sys.modules.get("torch.distributed.tensor")


def is_distributed(value: object) -> bool:
    return isinstance(value, getattr(_library(), "DTensor", ()))


def whole(tensor: Any) -> Tensor:
    """If the tensor is sharded, every rank must call it."""
    plain: Tensor = tensor.full_tensor() if is_distributed(tensor) else tensor
    return plain


def replicated_like(parameters: Iterable[Any], tensor: Tensor) -> Tensor:
    """Returns a tensor that all ranks have as a DTensor, if any of the parameters is one."""
    for mesh in (each.device_mesh for each in parameters if is_distributed(each)):
        placements = [_library().Replicate()] * mesh.ndim
        replicated: Tensor = _library().DTensor.from_local(tensor, mesh, placements)
        return replicated
    return tensor


def has_distributed_parts(target: Any) -> bool:
    if isinstance(target, nn.Module):
        return any(map(is_distributed, target.parameters()))
    if isinstance(target, torch.optim.Optimizer):
        return any(is_distributed(each) for g in target.param_groups for each in g["params"])
    return is_distributed(target)


def gathered(state: Any, *, keeps: bool) -> Any:
    """Returns the state with whole tensors, on the host if it `keeps` them. Every rank calls it."""

    def gather(place: str, tensor: Tensor) -> Tensor | None:
        plain = whole(tensor)
        return plain.cpu() if keeps else None

    return map_leaves(state, is_distributed, gather)


def distributed_for(target: Any, state: Any) -> Any:
    """Returns a module's or optimizer's state, with each tensor cut as its parameter is."""
    if isinstance(target, nn.Module):
        for name, parameter in target.state_dict().items():
            if name in state:
                state[name] = _cut_like(parameter, state[name])
    elif isinstance(target, torch.optim.Optimizer):
        for group, saved in zip(target.param_groups, state["param_groups"], strict=True):
            for parameter, number in zip(group["params"], saved["params"], strict=True):
                entry = state["state"].get(number, {})
                entry.update({key: _cut_like(parameter, value) for key, value in entry.items()})
    return state


def _cut_like(parameter: Any, value: Any) -> Any:
    if not is_distributed(parameter) or getattr(value, "shape", None) != parameter.shape:
        return value
    replicated: Any = replicated_like([parameter], value.to(parameter.device))
    return replicated.redistribute(placements=parameter.placements)
