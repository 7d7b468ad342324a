"""Server processes on this machine."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import weakref
from pathlib import Path
from typing import TYPE_CHECKING

from hotrow import _arguments, _native
from hotrow.client import Client, ClientOptions
from hotrow.errors import InvalidArgument, Timeout, Unavailable

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

PROGRAM = Path(__file__).parent / "bin" / "hotrow"

_LEAST_START_SECONDS = 60
_EXIT_SECONDS = 10
_WRONG_INPUT = 2
_SERVERS_OPTIONS = ("threads", "memory", "host_memory")


class _ServerProcess:
    """It ends when its input does, and so never outlives this process and its forks."""

    def __init__(self, flags: list[str], token: str | None) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [str(PROGRAM), "serve", "--until-input-ends", *flags],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                env={**os.environ, "HOTROW_TOKEN": token} if token else None,
                start_new_session=True,
            )

    def await_address(self, name: str, seconds: float) -> str:
        self._socket.settimeout(seconds)
        try:
            with self._socket.makefile() as output:
                address = next((line for line in output if line.startswith("127.0.0.1:")), None)
        except TimeoutError:
            raise Timeout(f"{name} did not start within {seconds:g} s") from None
        if address is not None:
            return address.strip()
        status = self.await_exit()
        kind = InvalidArgument if status == _WRONG_INPUT else Unavailable
        raise kind(f"{name} exited with status {status}; its reason is on standard error")

    def ask_to_exit(self) -> None:
        # Unlike closing it, this works while a forked child has a copy.
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def await_exit(self) -> int:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_EXIT_SECONDS)
        self.process.kill()
        return self.process.wait(_EXIT_SECONDS)


class LocalCluster(_arguments.Handle):
    """Made by local_cluster. It stays up while it or one of its clients is in use."""

    def __init__(self, servers: list[list[str]], defaults: ClientOptions) -> None:
        self._defaults = defaults
        self._clients: weakref.WeakSet[Client] = weakref.WeakSet()
        started: list[_ServerProcess] = []
        self._stop = weakref.finalize(self, _stop, started, os.getpid())
        seconds = max(_LEAST_START_SECONDS, defaults.get("timeout") or 0)
        try:
            started.extend(_ServerProcess(flags, defaults.get("token")) for flags in servers)
            # "host:port" of each, in shard order.
            self.addresses = [
                server.await_address(f"server {shard}", seconds)
                for shard, server in enumerate(started)
            ]
        except BaseException:
            self._stop()
            raise
        self.pids = [server.process.pid for server in started]

    def connect(self, **options: Unpack[ClientOptions]) -> Client:
        """A client, with the cluster's options except where these replace them."""
        if not self._stop.alive:
            raise InvalidArgument("the cluster is closed")
        client = Client(self.addresses, **self._defaults | options)
        client._ending.kept = self
        self._clients.add(client)
        return client

    def close(self) -> None:
        """Closes its clients, and ends the servers."""
        try:
            for client in self._clients:
                client.abandon()
        finally:
            self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def local_cluster(
    servers: int = 1,
    *,
    data_dir: _arguments.StrPath = ".",
    restore: _arguments.StrPath | None = None,
    **options: Unpack[ClientOptions],
) -> LocalCluster:
    """Starts that many server processes on loopback.

    They keep checkpoints only below `data_dir`. `options` are the defaults of its clients, and
    `device`, `threads`, `memory`, `host_memory` and `token` are the servers' too.
    """
    _arguments.filled(ClientOptions, options)
    if _arguments.count(servers, "servers") == 0:
        raise InvalidArgument("a cluster needs a server; hotrow.connect() needs none")
    flags: dict[str, object] = {"data-dir": _arguments.path(data_dir)}
    flags |= {name.replace("_", "-"): options.get(name) for name in _SERVERS_OPTIONS}
    if restore is not None:
        flags |= {"restore": _arguments.path(restore), "sharding": options.get("sharding", "hash")}
    shared = [f"--{flag}={value}" for flag, value in flags.items() if value is not None]

    def flags_of(shard: int) -> list[str]:
        device = _native.resolve_device(str(options.get("device") or "auto"), shard)
        return [f"--shard={shard}/{servers}", f"--device={device}", *shared]

    return LocalCluster([flags_of(shard) for shard in range(servers)], options)


def _stop(servers: list[_ServerProcess], owner: int) -> None:
    if os.getpid() != owner:
        return
    for server in servers:
        server.ask_to_exit()
    for server in servers:
        server.await_exit()
