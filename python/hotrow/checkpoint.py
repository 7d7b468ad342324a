"""The options and results of saving and restoring. docs/checkpoints.md explains them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from hotrow import _arguments, _native


@dataclass(frozen=True)
class CheckpointInfo:
    path: str
    # The `step` that it was saved with, or else the shards' version.
    step: int
    # The sibling folder that an incremental checkpoint builds on. It is empty for a full one.
    parent: str
    bytes: int
    metadata: dict[str, str]


@dataclass(frozen=True, eq=False)
class Attachment:
    """An array that belongs to one checkpoint, and that the shards never hold."""

    # A type of safetensors, such as "F32", "BF16" or "I64".
    dtype: str
    shape: tuple[int, ...]
    # The bytes of its packed elements.
    data: NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class CheckpointContents:
    info: CheckpointInfo
    # The id tells this checkpoint from any other that has been at the same path.
    id: int
    attachments: dict[str, Attachment]
    variables: dict[str, Attachment]
    # The dim of each table, by its name.
    tables: dict[str, int]


class ReadOptions(TypedDict, total=False):
    # Whether to read the variables' values too.
    variables: bool
    progress: Callable[[], object] | None


class SaveOptions(TypedDict, total=False):
    # With a step, the path is a series of checkpoints, of which the newest `keep` are kept.
    step: int | None
    keep: int
    # How many incremental checkpoints may follow a full one.
    increments: int
    metadata: Mapping[str, str] | None
    attachments: Mapping[str, Attachment] | None
    # This runs several times a second. It may raise, and may use the client only to gather.
    progress: Callable[[], object] | None


class RestoreOptions(TypedDict, total=False):
    # False loads only weights.
    optimizer_state: bool
    # False leaves the shards' version as it is.
    version: bool
    # This runs before anything changes, and raises to refuse the checkpoint. If it raises DataLoss,
    # resume tries the one before. It may call read_checkpoint.
    check: Callable[[CheckpointInfo], object] | None
    progress: Callable[[], object] | None
    # True locks the series now, and not at the first save in it.
    claim: bool
    # Only restore takes these two. It loads just the tables so named, and by default all. Variables
    # and the version come along unless some tables are named, so an empty list loads only those.
    tables: Iterable[str] | None
    variables: bool | None


class SaveTicket(_arguments.Handle):
    """Follows a checkpoint from the page cache to the disk. Dropping it cancels nothing."""

    def __init__(self, native: _native.SaveTicket) -> None:
        self._native = native

    def is_done(self) -> bool:
        return self._native.is_done()

    def wait(self) -> CheckpointInfo:
        return CheckpointInfo(*self._native.wait())
