"""The options and results of saving and restoring. docs/checkpoints.md explains them."""

from collections.abc import Callable, Mapping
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
    # The folder beside this one that it builds on. Empty unless it is incremental.
    parent: str
    bytes: int
    metadata: dict[str, str]


@dataclass(frozen=True, eq=False)
class Attachment:
    """An array that belongs to one checkpoint, and that the shards never hold."""

    # As safetensors names it: "F32", "BF16" or "I64", say.
    dtype: str
    shape: tuple[int, ...]
    # The bytes of its packed elements.
    data: NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class CheckpointContents:
    info: CheckpointInfo
    # Tells it from any other checkpoint that has been at its path.
    id: int
    attachments: dict[str, Attachment]
    variables: dict[str, Attachment]


class ReadOptions(TypedDict, total=False):
    # Whether to read the variables' values too.
    variables: bool
    progress: Callable[[], object] | None


class SaveOptions(TypedDict, total=False):
    # Makes the path a series, of which the newest `keep` stay.
    step: int | None
    keep: int
    # How many incremental checkpoints may follow a full one.
    increments: int
    metadata: Mapping[str, str] | None
    attachments: Mapping[str, Attachment] | None
    # Called several times a second. It may raise, and may use the client only to gather.
    progress: Callable[[], object] | None


class RestoreOptions(TypedDict, total=False):
    # False loads only weights.
    optimizer_state: bool
    # False leaves the shards' version as it is.
    version: bool
    # Sees the checkpoint before anything changes, and raises to refuse it. After a DataLoss,
    # resume tries the one before. It may call read_checkpoint.
    check: Callable[[CheckpointInfo], object] | None
    progress: Callable[[], object] | None
    # Locks the series now, and not at the first save in it.
    claim: bool


class SaveTicket(_arguments.Handle):
    """A checkpoint on its way to the disk. It gets there even if this is dropped."""

    def __init__(self, native: _native.SaveTicket) -> None:
        self._native = native

    def is_done(self) -> bool:
        return self._native.is_done()

    def wait(self) -> CheckpointInfo:
        return CheckpointInfo(*self._native.wait())
