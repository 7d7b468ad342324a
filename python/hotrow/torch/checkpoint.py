"""Tables, a model and its optimizers in one checkpoint, which is whole or absent."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import nn

from hotrow._arguments import StrPath
from hotrow.checkpoint import CheckpointInfo
from hotrow.client import Client
from hotrow.errors import DataLoss, InvalidArgument, OutOfMemory, Unavailable
from hotrow.torch._attachments import REST, from_attachments, to_attachments
from hotrow.torch._contents import Progress, rows_part, state_part
from hotrow.torch._format_one import from_variables, has_state_in_variables
from hotrow.torch._fsdp import distributed_for, gathered, has_distributed_parts
from hotrow.torch._table_module import table_modules, without_tables
from hotrow.torch._workers import on_first_rank
from hotrow.torch._wrappers import unwrapped

_TABLES_KEY = "torch.tables"
_POLL_SECONDS = 0.01

# What a load that is cut short may leave half done.
_DENSE_PART = "a checkpoint's dense state"
_TABLES_PART = "a checkpoint's tables"


@dataclass(frozen=True)
class _Saved:
    """A checkpoint's dense state."""

    info: CheckpointInfo
    id: int
    state: dict[str, Any]
    # The variables that hold some of the state. Only a checkpoint of format 1 has any.
    variables: set[str]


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

    Each object has a state_dict(), or is a tensor or a plain value. The options are Client.save's.
    """
    _require_dict(objects)
    # Only all ranks together can make a sharded tensor whole.
    sharded = {name: each for name, each in objects.items() if has_distributed_parts(each)}
    whole = gathered(_state_of(sharded), keeps=client.rank == 0)

    def work(progress: Progress) -> dict[str, Any]:
        tables = _tables_of(client, objects)
        ticket = client.save_async(
            path,
            step=step,
            keep=keep,
            increments=increments,
            metadata={_TABLES_KEY: json.dumps(tables)},
            attachments=to_attachments(_state_of({**objects, **whole}), progress),
            progress=progress,
        )
        while client.world_size > 1 and not ticket.is_done():
            progress()
            time.sleep(_POLL_SECONDS)
        return asdict(ticket.wait())

    return CheckpointInfo(**on_first_rank(client, work))


def load(
    client: Client, path: StrPath, objects: Mapping[str, Any], *, tables: bool = True
) -> dict[str, Any]:
    """Restores the tables and each object's state. Every worker calls it.

    `path` is a checkpoint, or a series. Returns what else was saved, such as an epoch's number.
    With `tables=False` it loads only the objects, and changes nothing on the shards.
    """
    others = _load(client, client.restore if tables else None, path, objects)
    assert others is not None
    return others


def resume(client: Client, path: StrPath, objects: Mapping[str, Any]) -> dict[str, Any] | None:
    """Loads a series' newest whole checkpoint, as load does. Returns None if none was saved."""
    return _load(client, client.resume, path, objects)


def _load(
    client: Client,
    restore: Callable[..., CheckpointInfo | None] | None,
    path: StrPath,
    objects: Mapping[str, Any],
) -> dict[str, Any] | None:
    """Rank 0 chooses the checkpoint, and has all its dense state before any table changes."""
    _require_dict(objects)
    tables = _tables_of(client, objects) if restore else []
    saved: _Saved | None = None

    def choose(progress: Progress) -> tuple[str, int] | None:
        def read(source: StrPath) -> None:
            nonlocal saved
            saved = _read(client, source, progress)
            _require_fit(saved, objects, tables)

        if restore is None:
            read(path)
        elif restore(path, check=lambda info: read(info.path), progress=progress) is None:
            return None
        assert saved is not None
        if restore and saved.variables:
            client.drop_restored_variables(saved.variables)
        return saved.info.path, saved.id

    parts = [_DENSE_PART, _TABLES_PART] if restore else [_DENSE_PART]
    with client._half_loaded.loading(*parts) as leave_unchanged:
        try:
            chosen = on_first_rank(client, choose)
        except (DataLoss, InvalidArgument, OutOfMemory):
            leave_unchanged()  # If a restore had begun, the shards refuse to go on.
            raise
        if chosen is None:
            leave_unchanged()
            return None
        saved = saved or _read(client, chosen[0], None)
        if saved.id != chosen[1]:
            raise Unavailable(f"{chosen[0]} was replaced while it was being loaded")
        client._half_loaded.forget(*map(rows_part, tables), *map(state_part, tables))
        with without_tables():
            for name, target in objects.items():
                if hasattr(target, "load_state_dict"):
                    own, state = unwrapped(target), saved.state.pop(name)
                    is_sharded = has_distributed_parts(own)
                    own.load_state_dict(distributed_for(own, state) if is_sharded else state)
    return saved.state


def _read(client: Client, path: StrPath, progress: Progress | None) -> _Saved:
    contents = client.read_checkpoint(path, progress=progress)
    if REST in contents.attachments:
        return _Saved(contents.info, contents.id, from_attachments(contents.attachments), set())
    if not has_state_in_variables(contents.info):
        raise InvalidArgument(
            f"{contents.info.path} is not from hotrow.torch.save; use client.restore"
        )
    contents = client.read_checkpoint(contents.info.path, variables=True, progress=progress)
    return _Saved(contents.info, contents.id, *from_variables(contents))


def _require_dict(objects: object) -> None:
    if not isinstance(objects, Mapping):
        raise InvalidArgument('objects must be a dict, such as {"model": model}')


def _tables_of(client: Client, objects: Mapping[str, Any]) -> list[str]:
    models = [each for each in objects.values() if isinstance(each, nn.Module)]
    tables = [module.table for model in models for module in table_modules(model)]
    if foreign := [table.name for table in tables if table.client is not client]:
        raise InvalidArgument(f"table '{foreign[0]}' came from another client")
    return sorted({table.name for table in tables})


def _state_of(objects: Mapping[str, Any]) -> dict[str, Any]:
    with without_tables():
        return {
            name: unwrapped(value).state_dict() if hasattr(value, "state_dict") else value
            for name, value in objects.items()
        }


def _require_fit(saved: _Saved, objects: Mapping[str, Any], tables: list[str]) -> None:
    path, listed = saved.info.path, json.loads(saved.info.metadata[_TABLES_KEY])
    if absent := [name for name in tables if name not in listed]:
        raise InvalidArgument(f"the model in {path} has no table '{absent[0]}', only {listed}")
    for name, state in _state_of(objects).items():
        if name not in saved.state:
            raise InvalidArgument(f"{path} has no '{name}', only {list(saved.state)}")
        theirs, ours = _shapes(objects[name], saved.state[name]), _shapes(objects[name], state)
        for key in sorted(theirs.keys() | ours.keys()):
            if theirs.get(key) != ours.get(key):
                raise InvalidArgument(
                    f"'{name}' has {key}: {ours.get(key, 'none')}, but {path} has "
                    f"{theirs.get(key, 'none')}"
                )


def _shapes(target: Any, state: Any) -> dict[str, Any]:
    """Returns the shapes and sizes that load_state_dict would require to match."""
    if isinstance(target, torch.optim.Optimizer):
        return {"groups of sizes": [len(g["params"]) for g in state.get("param_groups", [])]}
    if not isinstance(target, nn.Module):
        return {}
    return {key: tuple(getattr(value, "shape", ())) for key, value in state.items()}
