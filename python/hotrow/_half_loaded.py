"""Tracks loads that take several calls, since the shards cannot tell if one was cut short."""

import contextlib
from collections.abc import Callable, Iterator

from hotrow.errors import Unavailable


class HalfLoaded:
    """Names the parts that a client has begun to load and not finished. None may be used."""

    def __init__(self) -> None:
        self._parts: set[str] = set()

    @contextlib.contextmanager
    def loading(self, *parts: str) -> Iterator[Callable[[], None]]:
        """The parts are half loaded until a block for them ends with no exception.

        A block that has changed nothing calls the yielded function, which restores the old marks.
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
        """Clears the marks of parts that something else has replaced whole."""
        self._parts.difference_update(parts)

    def require_none(self) -> None:
        if self._parts:
            raise Unavailable(
                f"loading {' and '.join(sorted(self._parts))} was cut short, so load again with "
                "the same call, or with hotrow.torch.load"
            )
