"""How the ranks find each other, through the store of their process group or their launcher.

The store outlives a restart of the workers, and the ranks share no number for their attempt:
each of torchrun's agents counts its own restarts. So rank 0 announces a random prefix, below which
the others answer, and it sends each of them the result under a random key that the rank has chosen.
Nothing that an earlier attempt wrote can then pass for an answer or a result.
"""

import functools
import json
import os
import secrets
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch.distributed.rendezvous import rendezvous

from hotrow.errors import InvalidArgument, Timeout

_PREFIX_KEY = "hotrow/prefix"
_POLL_SECONDS = 0.02


def has_process_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def exchange(address: str, seconds: float) -> list[str]:
    """Returns every rank's address. Every rank calls it."""
    store, rank, world_size = _find_store(seconds)
    if rank == 0:
        return _collect(store, world_size, address, seconds)
    return _answer(store, rank, address, seconds)


def new_gloo_group(rank: int, seconds: float) -> Any:
    """Makes a Gloo group of all ranks, which PyTorch does not list. Every rank calls it.

    `rank` is this process's in the new group, and need not be the one that PyTorch gave it.
    dist.new_group() would use the same keys in each attempt, and so dial the ranks of the last.
    """
    store, _, world_size = _find_store(seconds)
    c10d: Any = dist  # Its annotations leave these classes out.
    fresh = c10d.PrefixStore(exchange(_new_key(), seconds)[0], store)
    return c10d.ProcessGroupGloo(fresh, rank, world_size, timedelta(seconds=seconds))


def _find_store(seconds: float) -> tuple[Any, int, int]:
    """Returns the store, this process's rank and the world size."""
    if has_process_group():
        return dist.distributed_c10d._get_default_store(), dist.get_rank(), dist.get_world_size()
    if "MASTER_ADDR" not in os.environ:
        raise InvalidArgument("start the workers with torchrun, or call init_process_group() first")
    return _open_store(seconds)


@functools.cache
def _open_store(seconds: float) -> tuple[Any, int, int]:
    """Opens the launcher's store. It stays open, since rank 0 may be the one that serves it."""
    store, rank, world_size = next(rendezvous("env://", timeout=timedelta(seconds=seconds)))
    return store, rank, world_size


def _collect(store: Any, world_size: int, address: str, seconds: float) -> list[str]:
    prefix = _new_key()
    store.set(_PREFIX_KEY, prefix)
    answers: dict[int, list[str]] = {}
    for _ in _polls(seconds):
        while (rank := len(answers) + 1) < world_size and store.check([f"{prefix}/{rank}"]):
            answers[rank] = json.loads(store.get(f"{prefix}/{rank}"))
        if rank == world_size:
            addresses = [address, *(theirs for theirs, _ in answers.values())]
            for _, result_key in answers.values():
                store.set(result_key, json.dumps(addresses))
            return addresses
    raise Timeout(f"worker {len(answers) + 1} did not start a shard within {seconds:g} s")


def _answer(store: Any, rank: int, address: str, seconds: float) -> list[str]:
    result_key = _new_key()
    answered = None
    for _ in _polls(seconds):
        if store.check([result_key]):
            addresses: list[str] = json.loads(store.get(result_key))
            return addresses
        # The first prefix that this rank sees may be an earlier attempt's.
        if store.check([_PREFIX_KEY]) and (prefix := store.get(_PREFIX_KEY).decode()) != answered:
            store.set(f"{prefix}/{rank}", json.dumps([address, result_key]))
            answered = prefix
    raise Timeout(
        f"worker 0 did not send the shards' addresses within {seconds:g} s: it has not started its "
        "shard, or its own error names the worker that has not"
    )


def _new_key() -> str:
    # Unlike `random`, this does not repeat itself in a script that sets a seed.
    return f"hotrow/{secrets.token_hex(16)}"


def _polls(seconds: float) -> Iterator[None]:
    """Yields at once, and then at short intervals until that long has passed."""
    deadline = time.monotonic() + seconds
    yield
    while time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        yield
