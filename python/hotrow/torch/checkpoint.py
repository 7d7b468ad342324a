"""Tables, a model and its optimizers in one checkpoint, which is whole or absent."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from torch import nn

from hotrow._arguments import StrPath
from hotrow.checkpoint import CheckpointInfo, RestoreOptions
from hotrow.client import Client
from hotrow.errors import DataLoss, InvalidArgument, OutOfMemory, Unavailable
from hotrow.torch._attachments import REST, from_attachments, to_attachments
from hotrow.torch._contents import Progress, rows_part, state_part
from hotrow.torch._differences import Differences, Loaded
from hotrow.torch._format_one import from_variables, has_state_in_variables
from hotrow.torch._fsdp import distributed_for, gathered, has_distributed_parts
from hotrow.torch._table_module import table_modules, without_tables
from hotrow.torch._workers import on_first_rank
from hotrow.torch._wrappers import unwrapped

_log = logging.getLogger("hotrow")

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
    # The dim of each table.
    tables: dict[str, int]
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

    A plain value is one that torch.load takes with weights_only. An export of the checkpoint has
    every tensor but the optimizers', under names such as "model/top.0.weight".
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
            metadata={_TABLES_KEY: json.dumps(sorted(tables))},
            attachments=to_attachments(_state_of({**objects, **whole}), progress),
            progress=progress,
        )
        while client.world_size > 1 and not ticket.is_done():
            progress()
            time.sleep(_POLL_SECONDS)
        return asdict(ticket.wait())

    return CheckpointInfo(**on_first_rank(client, work))


def load(
    client: Client,
    path: StrPath,
    objects: Mapping[str, Any],
    *,
    strict: bool = True,
    tables: bool = True,
) -> Loaded:
    """Restores the tables and each object's state. Every worker calls it.

    `path` is a checkpoint, or a series. Returns what else was saved, such as an epoch's number.
    With `tables=False` it loads only the objects, and changes nothing on the shards.

    With `strict=False` it loads what fits a model that has changed, and leaves the rest as it is.
    The result then says what did not fit, and so does a line in the log.
    """
    others = _load(client, client.restore if tables else None, path, objects, strict)
    assert others is not None
    return others


def resume(client: Client, path: StrPath, objects: Mapping[str, Any]) -> Loaded | None:
    """Loads a series' newest whole checkpoint, as load does. Returns None if none was saved."""
    return _load(client, client.resume, path, objects, strict=True)


def _load(
    client: Client,
    restore: Callable[..., CheckpointInfo | None] | None,
    path: StrPath,
    objects: Mapping[str, Any],
    strict: bool,
) -> Loaded | None:
    """Rank 0 chooses the checkpoint, and has all its dense state before any table changes."""
    _require_dict(objects)
    tables = _tables_of(client, objects) if restore else {}
    saved: _Saved | None = None

    def compare(chosen: _Saved) -> Differences:
        theirs = {name: chosen.tables[name] for name in _listed_in(chosen)} if restore else {}
        return Differences(objects, _state_of(objects), chosen.state, tables, theirs)

    def choose(progress: Progress) -> tuple[str, int] | None:
        def read(source: StrPath) -> _Saved:
            nonlocal saved
            saved = _read(client, source, progress)
            if strict:
                compare(saved).require_fit(saved.info.path)
            return saved

        options: RestoreOptions = {"check": lambda info: read(info.path), "progress": progress}
        source = path
        if restore is None:
            read(path)
        elif not strict:
            first = read(path)
            source = first.info.path
            options["check"] = lambda info: _require_same(read(info.path), first.id)
            if unfit := compare(first).tables_left_out:
                options |= {"tables": first.tables.keys() - unfit, "variables": True}
        if restore and restore(source, **options) is None:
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
        saved = _require_same(saved or _read(client, chosen[0], None), chosen[1])
        differences = compare(saved)
        restored = tables.keys() & (saved.tables.keys() - differences.tables_left_out)
        client._half_loaded.forget(*map(rows_part, restored), *map(state_part, restored))
        with without_tables():
            for name, target in objects.items():
                if hasattr(target, "load_state_dict") and name in saved.state:
                    own, state = unwrapped(target), saved.state.pop(name)
                    if (state := differences.what_fits(name, state)) is None:
                        continue
                    state = distributed_for(own, state) if has_distributed_parts(own) else state
                    is_partial = not strict and isinstance(own, nn.Module)
                    own.load_state_dict(state, **({"strict": False} if is_partial else {}))
    loaded = differences.result(saved.state)
    if client.rank == 0 and not strict and (summary := loaded.summary()):
        advice = ". Save in a new series, since this one has tables that were left out"
        summary += advice if differences.tables_left_out else ""
        _log.warning("%s does not fit the model: %s", saved.info.path, summary)
    return loaded


def _require_same(saved: _Saved, expected_id: int) -> _Saved:
    if saved.id != expected_id:
        raise Unavailable(f"{saved.info.path} was replaced while it was being loaded")
    return saved


def _listed_in(saved: _Saved) -> list[str]:
    """Returns the tables of the saved models. The checkpoint has the client's other tables too."""
    return list(json.loads(saved.info.metadata[_TABLES_KEY]))


def _read(client: Client, path: StrPath, progress: Progress | None) -> _Saved:
    contents = client.read_checkpoint(path, progress=progress)
    if REST in contents.attachments:
        state = from_attachments(contents.attachments)
        return _Saved(contents.info, contents.id, contents.tables, state, set())
    if not has_state_in_variables(contents.info):
        raise InvalidArgument(
            f"{contents.info.path} is not from hotrow.torch.save; use client.restore"
        )
    contents = client.read_checkpoint(contents.info.path, variables=True, progress=progress)
    return _Saved(contents.info, contents.id, contents.tables, *from_variables(contents))


def _require_dict(objects: object) -> None:
    if not isinstance(objects, Mapping):
        raise InvalidArgument('objects must be a dict, such as {"model": model}')


def _tables_of(client: Client, objects: Mapping[str, Any]) -> dict[str, int]:
    """Returns the dim of each of the models' tables."""
    models = [each for each in objects.values() if isinstance(each, nn.Module)]
    tables = [module.table for model in models for module in table_modules(model)]
    if foreign := [table.name for table in tables if table.client is not client]:
        raise InvalidArgument(f"table '{foreign[0]}' came from another client")
    return {table.name: table.dim for table in tables}


def _state_of(objects: Mapping[str, Any]) -> dict[str, Any]:
    with without_tables():
        return {
            name: unwrapped(value).state_dict() if hasattr(value, "state_dict") else value
            for name, value in objects.items()
        }
