"""The processes of a job, as TensorFlow's TF_CONFIG describes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hotrow import _arguments, _native


class Task(NamedTuple):
    type: str
    index: int = 0  # type: ignore[assignment]  # It hides tuple.index.


class ClusterSpec:
    """`jobs` has "host:port" of each "ps" and "worker", and perhaps of a "chief" and "evaluator".

    `task` says which of them this process is. Given with a text, it overrides the text's own.
    """

    def __init__(
        self, jobs: Mapping[str, Sequence[str]], task: tuple[str, int] | None = None
    ) -> None:
        self._native = _read(task, jobs=jobs)
        self.jobs = self._native.jobs()
        self.task = None if task is None else Task(*task)
        self.servers = self.jobs["ps"]
        self.workers = self.jobs["worker"]

    @classmethod
    def from_json(cls, text: str, task: tuple[str, int] | None = None) -> ClusterSpec:
        return cls._of(_read(task, text=text))

    @classmethod
    def from_file(
        cls, path: _arguments.StrPath, task: tuple[str, int] | None = None
    ) -> ClusterSpec:
        return cls._of(_read(task, path=_arguments.path(path)))

    @classmethod
    def from_environment(cls, task: tuple[str, int] | None = None) -> ClusterSpec:
        """Reads $TF_CONFIG."""
        return cls._of(_read(task))

    def client_options(self) -> dict[str, Any]:
        """Returns a worker's keywords, for `hotrow.connect(**spec.client_options())`."""
        servers, rank, world_size = self._native.client_options()
        return {"servers": servers, "rank": rank, "world_size": world_size}

    def server_options(self) -> dict[str, Any]:
        """Returns the keywords of a ps task, for `hotrow.Server(**spec.server_options())`."""
        listen, shard, shard_count = self._native.server_options()
        return {"listen": listen, "shard": shard, "shard_count": shard_count}

    def coordinator_options(self) -> dict[str, Any]:
        """Returns keywords for Coordinator and work_for: the chief's address, or worker 0's."""
        return {"address": self._native.coordinator_address()}

    def __repr__(self) -> str:
        return f"ClusterSpec({self.jobs!r}, {self.task!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.jobs, self.task)

    @classmethod
    def _of(cls, native: _native.ClusterSpec) -> ClusterSpec:
        return cls(native.jobs(), native.task())


def _read(task: tuple[str, int] | None, **source: object) -> _native.ClusterSpec:
    return _native.cluster_spec({"jobs": None, "text": None, "path": None, "task": task} | source)
