"""A shard inside this process."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypedDict

from hotrow import _arguments, _native
from hotrow.errors import InvalidArgument

if TYPE_CHECKING:
    from typing_extensions import Unpack


class ServerOptions(TypedDict, total=False):
    """The options of `hotrow serve`, which include/hotrow/server.h explains."""

    listen: str
    shard: int
    shard_count: int
    device: str
    threads: int
    # Both are in bytes. `host_memory` holds the rows that do not fit in `memory`.
    memory: int
    host_memory: int
    token: str
    data_dir: _arguments.StrPath | None
    restore: _arguments.StrPath | None
    # A series of checkpoints, of which the server is then a read-only copy.
    follow: _arguments.StrPath | None
    sharding: Literal["hash", "modulo"] | None
    # "host:port", where it serves /metrics and /healthz.
    metrics: str


class Server(_arguments.Closable):
    """Serves one shard from threads of its own, until it is closed."""

    def __init__(self, **options: Unpack[ServerOptions]) -> None:
        filled = _arguments.filled(ServerOptions, options)
        metrics = filled.pop("metrics")
        native = _native.serve(filled)
        self._served: _native.Server | None = native
        self._metrics = _native.serve_metrics(native, metrics) if metrics else None
        self.metrics_address = None if self._metrics is None else self._metrics.address()
        # "host:port", with the port that was picked.
        self.address = native.address()
        self.device = native.device()

    def wait_until_unused(self, patience: float) -> None:
        """Waits until no client is connected. Raises Timeout if all idle for `patience` seconds."""
        self._native.wait_until_unused(patience)

    def save_and_stop(self) -> None:
        """Stops, and writes rows that no checkpoint holds to the series "unsaved" in data_dir."""
        self._native.save_and_stop()

    def close(self) -> None:
        """Stops, and discards the rows."""
        self._metrics = None
        self._served = None

    @property
    def _native(self) -> _native.Server:
        if self._served is None:
            raise InvalidArgument("the server is closed")
        return self._served
