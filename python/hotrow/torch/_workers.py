"""What the workers of a job do together."""

import json
from collections.abc import Callable
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import torch.distributed as dist

from hotrow.client import Client
from hotrow.errors import Error, Unavailable, type_of

_SIZE_BYTES = 8
_WORKING = b"working"

# By default group, and then by timeout. PyTorch owns them until destroy_process_group().
_gloo_groups: WeakKeyDictionary[Any, WeakValueDictionary[float, Any]] = WeakKeyDictionary()


def has_process_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def gather_on_host(value: Any, seconds: float) -> list[Any]:
    """The value of each rank of PyTorch's job. Every rank calls it.

    It goes over a Gloo group of its own. The job's may have only NCCL, which would put the bytes on
    PyTorch's current GPU, and that is cuda:0 in every rank that has not chosen another.
    """
    groups = _gloo_groups.setdefault(dist.group.WORLD, WeakValueDictionary())
    group: Any = groups.get(seconds)
    if group is None:
        group = groups[seconds] = dist.new_group(backend="gloo", timeout=timedelta(seconds=seconds))
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value, group)
    return values


def gather_whole(
    client: Client, gather: Callable[[bytes], list[bytes]], value: bytes
) -> list[bytes | None]:
    """One of the client's gathers, for a value of any size. A rank that is away gives None."""
    most = min(2**20, 2**25 // client.world_size) - _SIZE_BYTES
    firsts = gather(len(value).to_bytes(_SIZE_BYTES, "little") + value[:most])
    longest = max(int.from_bytes(first[:_SIZE_BYTES], "little") for first in firsts)
    has_same_ranks = has_process_group() and dist.get_world_size() == client.world_size
    if longest > most and all(firsts) and has_same_ranks:
        # That is quicker than passing everything through shard 0.
        return [each for _, each in sorted(gather_on_host((client.rank, value), client.timeout))]
    rests = [gather(value[start : start + most]) for start in range(most, longest, most)]
    return [
        b"".join([first[_SIZE_BYTES:], *rest]) if first else None
        for first, *rest in zip(firsts, *rests, strict=True)
    ]


def on_first_rank(client: Client, work: Callable[[Callable[[], None]], Any]) -> Any:
    """Runs `work` on rank 0 once all have come, and gives all its result or its error.

    The result must suit JSON. `work` gets a function to call now and then, so that the others go on
    waiting for longer than their timeout.
    """
    if client.world_size == 1:
        return work(lambda: None)

    def announce(message: bytes) -> bytes | None:
        return gather_whole(client, client.all_gather, message)[0]

    if client.rank != 0:
        while (message := announce(b"")) == _WORKING:
            pass
        if not message:
            raise Unavailable("worker 0, which acts for all, has left or is in another barrier")
        code, outcome = json.loads(message)
        if code != 0:
            raise type_of(code)(f"worker 0: {outcome}")
        return outcome

    def progress() -> None:
        announce(_WORKING)

    progress()
    try:
        result = work(progress)
    except Exception as error:
        announce(
            json.dumps(
                [type(error).code if isinstance(error, Error) else Error.code, str(error)]
            ).encode()
        )
        raise
    announce(json.dumps([0, result]).encode())
    return result
