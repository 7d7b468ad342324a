"""Connecting under torchrun, with or without servers."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist

from hotrow import _arguments, _native
from hotrow.client import DEFAULT_TIMEOUT, Client, ClientOptions, own_device
from hotrow.errors import InvalidArgument
from hotrow.server import Server
from hotrow.torch._store import exchange, has_process_group

if TYPE_CHECKING:
    from typing_extensions import Unpack

_LOOPBACK = "127.0.0.1"


def connect(
    servers: str | Sequence[str] | None = None,
    *,
    data_dir: _arguments.StrPath = ".",
    interface: str | None = None,
    metrics: str | None = None,
    **options: Unpack[ClientOptions],
) -> Client:
    """Connects with the rank and world size of PyTorch's job. Every rank calls it.

    Several ranks with no servers each hold a shard, within `memory` and `host_memory`, which keeps
    checkpoints only below `data_dir`. Across machines they need a token, and listen on
    `interface`, or else on the one that leads to $MASTER_ADDR. With `metrics`, which is
    "host:port", each shard serves its own on that port plus its local rank.

    A worker that has finished keeps its shard up until the others have, or have been idle for 30
    minutes. Workers find each other through the store of the process group, or else torchrun's.
    They exchange gradients over a Gloo group that hotrow makes, so where a machine's name leads to
    loopback, set $GLOO_SOCKET_IFNAME. After a restart by torchrun, init_process_group may need
    TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1.
    """
    rank, world_size = (0, 1) if options.get("read_only") else _place()
    options = {"rank": rank, "world_size": world_size, **options}
    names_no_gpu = options.get("device", "auto") in ("auto", "cuda")
    if names_no_gpu and "LOCAL_RANK" not in os.environ and torch.cuda.is_initialized():
        options["device"] = f"cuda:{torch.cuda.current_device()}"
    timeout = options.get("timeout") or DEFAULT_TIMEOUT
    host = interface and _native.own_host(interface, "", False, timeout)
    if servers or os.environ.get("HOTROW_SERVERS"):
        if metrics:
            raise InvalidArgument("these workers hold no shards, so give the servers --metrics")
        return Client(servers, **options)
    if world_size == 1 and not metrics:
        return Client(**options)

    local_rank = os.environ.get("LOCAL_RANK", "")
    shift = int(local_rank) if local_rank.isdecimal() else rank
    server = Server(
        listen=f"{host or _own_host(world_size, timeout)}:0",
        shard=rank,
        shard_count=world_size,
        device=own_device(options.get("device")),
        threads=options.get("threads", 0),
        token=options.get("token", ""),
        data_dir=data_dir,
        memory=options.get("memory", 0),
        host_memory=options.get("host_memory", 0),
        metrics=_native.shifted_port(metrics or "", shift),
    )
    options["local_server"] = server
    addresses = exchange(server.address, timeout) if world_size > 1 else [server.address]
    client = Client(addresses, **options)
    client._closer.hosted = server
    client.barrier()  # Or else a rank that finished at once could stop its shard too soon.
    return client


def _place() -> tuple[int, int]:
    if has_process_group():
        return dist.get_rank(), dist.get_world_size()
    rank, world_size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "1")
    if world_size == "1":
        return 0, 1
    if not rank.isdecimal() or not world_size.isdecimal():
        raise InvalidArgument(f"$RANK and $WORLD_SIZE are not numbers: {rank!r}, {world_size!r}")
    return int(rank), int(world_size)


def _own_host(world_size: int, timeout: float) -> str:
    local_size = os.environ.get("LOCAL_WORLD_SIZE")
    master = os.environ.get("MASTER_ADDR")
    if world_size == 1 or local_size == str(world_size) or not master:
        return _LOOPBACK
    # PyTorch writes an IPv6 host bare, and hotrow in brackets.
    peer = f"[{master.strip('[]')}]" if ":" in master else master
    return _native.own_host("", f"{peer}:1", local_size is not None, timeout)
