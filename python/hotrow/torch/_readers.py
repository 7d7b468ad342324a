"""The workers that read the tables' gradients in one step, and how they reach each other.

Whatever a program may do on some ranks and not on others begins with a gather in the step. That
does not wait for a rank that steps or pauses instead, and it shows what each rank has come for.
"""

from __future__ import annotations

import hashlib
import itertools
import secrets

import numpy as np

from hotrow.client import Client
from hotrow.errors import InvalidArgument, Timeout
from hotrow.torch._workers import exchange_directly, gather_whole

# The first byte of a gathered value says what its rank has come for.
_READING, _SKIPPING, _ASKING = b"r", b"s", b"a"
_TOKEN_BYTES = 8


def _gather_in_step(client: Client, value: bytes) -> list[bytes | None]:
    try:
        return gather_whole(client, client.gather_in_step, value)
    except Timeout as error:
        raise Timeout(
            f"{error}. Reading, using or dropping a table's grad waits until every rank does the "
            "same or steps, so no other collective may come between"
        ) from None


def announce_skip(client: Client) -> None:
    """Tells the ranks that read the gradients of this step that this one has none."""
    _gather_in_step(client, _SKIPPING)


class Readers:
    """The ranks that read the gradients together. Making one waits for the others to read or step.

    With `expects_every_rank`, it raises if a rank steps instead, since that one had gradients.
    """

    def __init__(self, client: Client, *, expects_every_rank: bool) -> None:
        answers = _gather_in_step(client, _READING + secrets.token_bytes(_TOKEN_BYTES))
        if expects_every_rank and None in answers:
            raise InvalidArgument(
                f"rank {answers.index(None)} has stepped without looking at the tables' gradients, "
                "so their average cannot be shown. Read a table's grad on every rank or on none; "
                "hotrow.torch.dense_parameters(model) leaves the tables out"
            )
        kinds = [answer and answer[:1] for answer in answers]
        if _ASKING in kinds:
            raise InvalidArgument(
                f"rank {kinds.index(_ASKING)} needs all the rows of an earlier grad of a table, "
                "while this rank reads a new one. Use a table's grad in the same way on every rank"
            )
        self._client = client
        self._ranks = [rank for rank, kind in enumerate(kinds) if kind == _READING]
        # It tells a question about these gradients from the same one about those of another step.
        self._token = answers[self._ranks[0]]
        # This rank's position among the readers, who are in the order of their ranks.
        self.place = self._ranks.index(client.rank)

    def __len__(self) -> int:
        return len(self._ranks)

    def exchange(self, messages: list[bytes]) -> list[memoryview]:
        """Sends each reader its message, and returns each reader's for this one.

        All the readers must be known to call it. No message may be empty.
        """
        client = self._client
        is_everyone = len(self) == client.world_size
        if is_everyone and (direct := exchange_directly(client, client.gather_in_step, messages)):
            return direct
        # Through shard 0, each reader gets all the messages, after a list of where they start.
        count = len(self) + 1
        starts = np.fromiter(itertools.accumulate(map(len, messages), initial=8 * count), np.int64)
        received = []
        for value in self._gather("an exchange", b"".join([starts.tobytes(), *messages])):
            start, end = np.frombuffer(value, np.int64, count)[self.place :][:2]
            received.append(value[start:end])
        return received

    def gather(self, purpose: str, value: bytes) -> list[memoryview]:
        """Returns each reader's value. It raises unless all come for the same `purpose`."""
        if len(self) > 1:
            # A gradient can be kept past its step, and the gather must not fall into that step.
            self._client.wait_for_step()
        return self._gather(purpose, value)

    def _gather(self, purpose: str, value: bytes) -> list[memoryview]:
        if len(self) == 1:
            return [memoryview(value)]
        digest = hashlib.blake2b(repr((self._token, purpose)).encode(), digest_size=_TOKEN_BYTES)
        header = _ASKING + digest.digest()
        answers = _gather_in_step(self._client, header + value)
        values = []
        for rank in self._ranks:
            if (answer := answers[rank]) is None or not answer.startswith(header):
                deed = "has stepped or left" if answer is None else "asks for something else"
                raise InvalidArgument(
                    f"{purpose} needs every rank, since each holds a share of the rows, but rank "
                    f"{rank} {deed}. Use a table's grad in the same way on every rank; "
                    "hotrow.torch.dense_parameters(model) leaves the tables out"
                )
            values.append(memoryview(answer)[len(header) :])
        return values
