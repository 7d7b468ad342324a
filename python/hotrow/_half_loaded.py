"""Loads that take several calls, of which the shards see no more than each call."""

import contextlib
from collections.abc import Callable, Iterator

from hotrow.errors import Unavailable


class HalfLoaded:
    """What a client has begun to load and not finished, in words. None of it may be used."""

    def __init__(self) -> None:
        self._parts: set[str] = set()

    @contextlib.contextmanager
    def loading(self, *parts: str) -> Iterator[Callable[[], None]]:
        """The parts are half loaded until a block for them ends with no exception.

        A block that has changed nothing says so by calling what it is given, however it then ends.
        """
        earlier = self._parts.intersection(parts)
        self._parts.update(parts)
        is_unchanged = False

        def leave_unchanged() -> None:
            nonlocal is_unchanged
            is_unchanged = True
            self._parts -= set(parts) - earlier

        yield leave_unchanged
        if not is_unchanged:
            self._parts.difference_update(parts)

    def forget(self, *parts: str) -> None:
        """For parts that something else has replaced whole."""
        self._parts.difference_update(parts)

    def require_none(self) -> None:
        if self._parts:
            raise Unavailable(
                f"loading {' and '.join(sorted(self._parts))} was cut short, so load again with "
                "the same call, or with hotrow.torch.load"
            )
