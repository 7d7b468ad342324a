"""Tables, a model and its optimizers in one checkpoint, which is whole or absent.

Each tensor becomes a variable, named by its place in the state: "model/top.0.weight". What is left
of the state goes into the checkpoint's metadata.
"""

from __future__ import annotations

import base64
import copy
import io
import json
import pickle
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from hotrow._arguments import StrPath
from hotrow.checkpoint import CheckpointInfo
from hotrow.client import Client
from hotrow.errors import InvalidArgument
from hotrow.initializers import Zeros
from hotrow.torch._lookup import is_saving_tables, table_modules
from hotrow.torch._workers import on_first_rank
from hotrow.variable import Variable

_METADATA_KEY = "torch"
_TABLES_KEY = "torch.tables"
# Marks a dict that stands for a tensor, and names its variable.
_STORED = "hotrow_variable"
_POLL_SECONDS = 0.01

_Progress = Callable[[], None]


def save(
    client: Client,
    path: StrPath,
    objects: Mapping[str, Any],
    *,
    step: int | None = None,
    keep: int = 0,
    increments: int = 0,
) -> CheckpointInfo:
    """Saves the client's tables with `objects`. Every worker calls it, and rank 0's objects count.

    They are things with a state_dict(), tensors or plain values. The options are Client.save's.
    """

    def work(progress: _Progress) -> dict[str, Any]:
        tables = _tables_of(client, objects)

        def store(name: str, tensor: Tensor) -> Any:
            progress()
            return _store(client, name, tensor)

        state = _map_leaves(_state_of(objects), lambda value: isinstance(value, Tensor), store)
        ticket = client.save_async(
            path,
            step=step,
            keep=keep,
            increments=increments,
            metadata={_METADATA_KEY: _encode(state), _TABLES_KEY: json.dumps(tables)},
            progress=progress,
        )
        while client.world_size > 1 and not ticket.is_done():
            progress()
            time.sleep(_POLL_SECONDS)
        return asdict(ticket.wait())

    return CheckpointInfo(**on_first_rank(client, work))


def load(client: Client, path: StrPath, objects: Mapping[str, Any]) -> dict[str, Any]:
    """Restores the tables and each object's state. Every worker calls it.

    `path` is a checkpoint, or a series. Returns what else was saved, such as an epoch's number.
    """
    others = _load(client, client.restore, path, objects)
    assert others is not None
    return others


def resume(client: Client, path: StrPath, objects: Mapping[str, Any]) -> dict[str, Any] | None:
    """As load, from the newest whole checkpoint of a series. Returns None if there is none."""
    return _load(client, client.resume, path, objects)


def _load(
    client: Client,
    restore: Callable[..., CheckpointInfo | None],
    path: StrPath,
    objects: Mapping[str, Any],
) -> dict[str, Any] | None:
    def work(progress: _Progress) -> str | None:
        info = restore(
            path, check=lambda info: _require_fit(client, info, objects), progress=progress
        )
        return None if info is None else info.metadata[_METADATA_KEY]

    if (text := on_first_rank(client, work)) is None:
        return None
    state: dict[str, Any] = _map_leaves(_decode(text), _is_stored, lambda _, s: _fetch(client, s))
    for name, target in objects.items():
        if hasattr(target, "load_state_dict"):
            _unwrapped(target).load_state_dict(state.pop(name))
    return state


def _unwrapped(target: Any) -> Any:
    """So that a checkpoint opens with or without DDP and torch.compile."""
    if isinstance(target, DistributedDataParallel):
        return _unwrapped(target.module)
    return _unwrapped(target._orig_mod) if hasattr(target, "_orig_mod") else target


def _tables_of(client: Client, objects: Mapping[str, Any]) -> list[str]:
    if not isinstance(objects, Mapping):
        raise InvalidArgument('objects must be a dict, such as {"model": model}')
    models = [each for each in objects.values() if isinstance(each, nn.Module)]
    tables = [module.table for model in models for module in table_modules(model)]
    if strays := [table.name for table in tables if table.client is not client]:
        raise InvalidArgument(f"table '{strays[0]}' came from another client")
    return sorted({table.name for table in tables})


def _state_of(objects: Mapping[str, Any]) -> dict[str, Any]:
    token = is_saving_tables.set(True)
    try:
        return {
            name: _unwrapped(value).state_dict() if hasattr(value, "state_dict") else value
            for name, value in objects.items()
        }
    finally:
        is_saving_tables.reset(token)


def _require_fit(client: Client, info: CheckpointInfo, objects: Mapping[str, Any]) -> None:
    if _METADATA_KEY not in info.metadata:
        raise InvalidArgument(f"{info.path} is not from hotrow.torch.save; use client.restore")
    tables = json.loads(info.metadata[_TABLES_KEY])
    if absent := [name for name in _tables_of(client, objects) if name not in tables]:
        raise InvalidArgument(f"the model in {info.path} has no table '{absent[0]}', only {tables}")
    saved = _decode(info.metadata[_METADATA_KEY])
    for name, state in _state_of(objects).items():
        if name not in saved:
            raise InvalidArgument(f"{info.path} has no '{name}', only {list(saved)}")
        theirs, ours = _outline(objects[name], saved[name]), _outline(objects[name], state)
        for key in sorted(theirs.keys() | ours.keys()):
            if theirs.get(key) != ours.get(key):
                raise InvalidArgument(
                    f"'{name}' has {key}: {ours.get(key, 'none')}, but {info.path} has "
                    f"{theirs.get(key, 'none')}"
                )


def _outline(target: Any, state: Any) -> dict[str, Any]:
    """What load_state_dict would insist on."""
    if isinstance(target, torch.optim.Optimizer):
        return {"groups of sizes": [len(g["params"]) for g in state.get("param_groups", [])]}
    if not isinstance(target, nn.Module):
        return {}
    return {
        key: value["shape"] if _is_stored(value) else tuple(getattr(value, "shape", ()))
        for key, value in state.items()
    }


def _map_leaves(
    value: Any, is_leaf: Callable[[Any], bool], change: Callable[[str, Any], Any], name: str = ""
) -> Any:
    def below(key: object, child: Any) -> Any:
        return _map_leaves(child, is_leaf, change, f"{name}/{key}" if name else str(key))

    if is_leaf(value):
        return change(name, value)
    if type(value) in (list, tuple):
        return type(value)(below(*each) for each in enumerate(value))
    if isinstance(value, dict):
        value = copy.copy(value)  # which keeps its type, and a state dict's versions
        for key in value:
            value[key] = below(key, value[key])
    return value


def _is_stored(value: Any) -> bool:
    return isinstance(value, dict) and _STORED in value


def _store(client: Client, name: str, tensor: Tensor) -> Any:
    tensor = tensor.detach().cpu()
    if tensor.numel() <= 1 or tensor.layout != torch.strided or tensor.is_quantized:
        return tensor.clone()
    values = tensor
    if tensor.dtype != torch.float32 or not tensor.isfinite().all():
        raw = tensor.contiguous().view(-1).view(torch.uint8)
        values = torch.cat([raw, raw.new_zeros(-len(raw) % 4)]).view(torch.int32)
    form = (tuple(values.shape), str(values.dtype))
    try:
        variable = _variable(client, name, form)
    except InvalidArgument:  # An earlier save gave that name another form.
        variable = _variable(client, f"{name} {form}", form)
    variable.assign(values)
    return {
        _STORED: variable.name,
        "form": form,
        "shape": tuple(tensor.shape),
        "dtype": tensor.dtype,
    }


def _fetch(client: Client, stored: dict[str, Any]) -> Tensor:
    values = torch.from_numpy(_variable(client, stored[_STORED], stored["form"]).read())
    size = torch.Size(stored["shape"]).numel() * stored["dtype"].itemsize
    return values.view(-1).view(torch.uint8)[:size].view(stored["dtype"]).view(stored["shape"])


def _variable(client: Client, name: str, form: tuple[tuple[int, ...], str]) -> Variable:
    return client.variable(name, Zeros(), shape=form[0], dtype=form[1])


def _encode(state: Any) -> str:
    file = io.BytesIO()
    try:
        torch.save(state, file)
        text = base64.b64encode(file.getvalue()).decode()
        _decode(text)  # now, and not when the checkpoint is needed
    except (AttributeError, TypeError, pickle.PickleError) as error:
        raise InvalidArgument(
            f"only what torch.load takes with weights_only=True can be saved: {error}"
        ) from error
    return text


def _decode(text: str) -> Any:
    return torch.load(io.BytesIO(base64.b64decode(text)), "cpu", weights_only=True)
