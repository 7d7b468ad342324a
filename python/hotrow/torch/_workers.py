"""What the workers of a job do together."""

import contextlib
import json
import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch import Tensor

from hotrow.client import Client
from hotrow.errors import Error, InvalidArgument, Timeout, Unavailable, type_of
from hotrow.torch._store import has_process_group, new_gloo_group

_SIZE_BYTES = 8
_WORKING = b"working"
_GLOO_TRIAL_SECONDS = 5.0

_Gather = Callable[[bytes], list[bytes]]

# Groups are cached by PyTorch's default group and then by client. None means that none could form.
_gloo_groups: WeakKeyDictionary[Any, WeakKeyDictionary[Client, Any]] = WeakKeyDictionary()


def _gloo_reaches_all(client: Client, gather: _Gather) -> bool:
    """Tries to form a Gloo group. Every rank calls it, and gets the same answer.

    Gloo listens where the host's name leads, which may be a loopback address. It then spends its
    timeout several times over before it fails, so the trial has a short one, and its own thread.
    """
    seconds = min(_GLOO_TRIAL_SECONDS, client.timeout / 4)
    formed = []

    def form() -> None:
        with contextlib.suppress(RuntimeError, Timeout):
            group = new_gloo_group(client.rank, seconds)
            group.barrier().wait()
            formed.append(group)

    trial = threading.Thread(target=form)
    trial.start()
    trial.join(seconds)
    return all(gather(b"formed" if formed else b""))


def _gloo_group(client: Client, gather: _Gather) -> Any:
    """Returns a Gloo group with the client's ranks, or None on every rank. Every rank calls it.

    The job's own group may have only NCCL, which would put the bytes on PyTorch's current GPU, and
    that is cuda:0 in every rank that has not chosen another.
    """
    if not has_process_group() or dist.get_world_size() != client.world_size:
        return None
    groups = _gloo_groups.setdefault(dist.group.WORLD, WeakKeyDictionary())
    if client not in groups:
        can_form = _gloo_reaches_all(client, gather)
        groups[client] = new_gloo_group(client.rank, client.timeout) if can_form else None
    return groups[client]


def _swap(group: Any, sent: dict[int, Tensor], received: dict[int, Tensor]) -> None:
    """Sends and receives tensors by rank. Unlike a collective, it can tell which rank is late."""
    transfers = []
    try:
        for rank in sent:
            transfers.append((rank, group.recv([received[rank]], rank, 0)))
            transfers.append((rank, group.send([sent[rank]], rank, 0)))
        for rank, transfer in transfers:  # noqa: B007
            transfer.wait()  # The group has the client's timeout.
    except RuntimeError as error:
        raise Unavailable(f"worker {rank} has died or stalled in an exchange: {error}") from None


def _exchange_over(group: Any, own_rank: int, messages: list[bytes]) -> list[memoryview]:
    others = [rank for rank in range(len(messages)) if rank != own_rank]
    sent_sizes = torch.tensor([[len(message)] for message in messages], device="cpu")
    sizes = torch.empty_like(sent_sizes)
    _swap(group, {rank: sent_sizes[rank] for rank in others}, dict(enumerate(sizes)))
    sent = {rank: torch.frombuffer(bytearray(messages[rank]), dtype=torch.uint8) for rank in others}
    received = {rank: sent[rank].new_empty(int(sizes[rank])) for rank in others}
    _swap(group, sent, received)
    return [
        memoryview(message) if rank == own_rank else received[rank].numpy().data
        for rank, message in enumerate(messages)
    ]


def _gather_over(group: Any, value: bytes, sizes: list[int]) -> list[bytes | None]:
    """Returns the values by rank. Every rank calls it."""
    own = torch.frombuffer(bytearray(value.ljust(max(sizes))), dtype=torch.uint8)
    gathered = [torch.empty_like(own) for _ in sizes]
    group.allgather([gathered], [own]).wait()
    return [each.numpy()[:size].tobytes() for each, size in zip(gathered, sizes, strict=True)]


def exchange_directly(
    client: Client, gather: _Gather, messages: list[bytes]
) -> list[memoryview] | None:
    """Sends each rank its message, and returns each rank's for this one. Every rank calls it.

    Where no Gloo group can form, it sends nothing and returns None on every rank.
    """
    group = _gloo_group(client, gather)
    return None if group is None else _exchange_over(group, client.rank, messages)


def gather_whole(client: Client, gather: _Gather, value: bytes) -> list[bytes | None]:
    """Runs one of the client's gathers for a value of any size. A rank that is away gives None."""
    most = min(2**20, 2**25 // client.world_size) - _SIZE_BYTES
    firsts = gather(len(value).to_bytes(_SIZE_BYTES, "little") + value[:most])
    sizes = [int.from_bytes(first[:_SIZE_BYTES], "little") for first in firsts]
    longest = max(sizes)
    if longest > most and all(firsts) and (group := _gloo_group(client, gather)):
        # That is quicker than passing everything through shard 0.
        return _gather_over(group, value, sizes)
    rests = [gather(value[start : start + most]) for start in range(most, longest, most)]
    return [
        b"".join([first[_SIZE_BYTES:], *rest]) if first else None
        for first, *rest in zip(firsts, *rests, strict=True)
    ]


def load_on_first_rank(client: Client, part: str, load: Callable[[Callable[[], None]], Any]) -> Any:
    """Calls on_first_rank, for work that leaves `part` half loaded if it is cut short.

    It may raise InvalidArgument only before it has changed anything.
    """
    if client.world_size > 1:
        client.barrier()  # A rank that is left waiting here has nothing half loaded.
    with client._half_loaded.loading(part) as leave_unchanged:
        try:
            return on_first_rank(client, load)
        except InvalidArgument:
            leave_unchanged()
            raise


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
        code = error.code if isinstance(error, Error) else Error.code
        announce(json.dumps([code, str(error)]).encode())
        raise
    announce(json.dumps([0, result]).encode())
    return result
