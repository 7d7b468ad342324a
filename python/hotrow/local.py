"""Server processes on this machine."""

from __future__ import annotations

import contextlib
import weakref
from pathlib import Path
from typing import TYPE_CHECKING

from hotrow import _arguments, _native
from hotrow.client import DEFAULT_TIMEOUT, Client, ClientOptions
from hotrow.errors import Error, InvalidArgument
from hotrow.server import ServerOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

PROGRAM = Path(__file__).parent / "bin" / "hotrow"

_SERVERS_OPTIONS = ("threads", "memory", "host_memory", "token")


class LocalCluster(_arguments.Closable):
    """The servers from local_cluster. They stay up while this or one of its clients is in use."""

    def __init__(self, servers: _native.LocalServers, defaults: ClientOptions) -> None:
        self._defaults = defaults
        self._clients: weakref.WeakSet[Client] = weakref.WeakSet()
        # "host:port" of each server, in shard order.
        self.addresses = servers.addresses()
        self.pids = servers.pids()
        self._stop = weakref.finalize(self, _stop, servers)

    def connect(self, **options: Unpack[ClientOptions]) -> Client:
        """Returns a client, with the cluster's options except where these replace them."""
        if not self._stop.alive:
            raise InvalidArgument("the cluster is closed")
        client = Client(self.addresses, **self._defaults | options)
        client._closer.keep_alive = self
        self._clients.add(client)
        return client

    def close(self) -> None:
        """Closes its clients, and ends the servers."""
        try:
            for client in self._clients:
                client.abandon()
        finally:
            self._stop()


def local_cluster(
    servers: int = 1,
    *,
    data_dir: _arguments.StrPath | None = None,
    restore: _arguments.StrPath | None = None,
    follow: _arguments.StrPath | None = None,
    **options: Unpack[ClientOptions],
) -> LocalCluster:
    """Starts that many server processes on loopback.

    They keep checkpoints only below `data_dir`, which by default is the working folder. `options`
    are the defaults of its clients, and `device`, `threads`, `memory`, `host_memory` and `token`
    are the servers' too. With `follow` they are a read-only copy of that series, wherever it is,
    and so its clients are read-only.
    """
    _arguments.filled(ClientOptions, options)
    if _arguments.count(servers, "servers") == 0:
        raise InvalidArgument("a cluster needs a server; hotrow.connect() needs none")
    shared: dict[str, object] = {"shard_count": servers}
    if data_dir is not None or follow is None:
        shared["data_dir"] = _arguments.path("." if data_dir is None else data_dir)
    shared |= {name: options.get(name) for name in _SERVERS_OPTIONS}
    if restore is not None:
        shared |= {"restore": _arguments.path(restore), "sharding": options.get("sharding", "hash")}
    if follow is not None:
        shared["follow"] = _arguments.path(follow)
        options = {"read_only": True, **options}
    device = str(options.get("device") or "auto")
    shared = _arguments.filled(ServerOptions, shared)
    shards = [
        shared | {"shard": shard, "device": _native.resolve_device(device, shard)}
        for shard in range(servers)
    ]
    timeout = options.get("timeout") or DEFAULT_TIMEOUT
    return LocalCluster(_native.start_servers(str(PROGRAM), shards, timeout), options)


def _stop(servers: _native.LocalServers) -> None:
    # A server may have died, which its clients have been told. A forked child is refused.
    with contextlib.suppress(Error):
        servers.stop()
