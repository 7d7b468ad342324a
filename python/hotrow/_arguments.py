"""Checks of arguments that are not tensors."""

import numbers
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, TypeVar

from hotrow.errors import InvalidArgument

_Closable = TypeVar("_Closable", bound="Closable")
StrPath = str | os.PathLike[str]


def filled(declared: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a value for every key of a TypedDict. One not given is None, for the C++ default."""
    known = declared.__annotations__
    if unknown := sorted(given.keys() - known.keys()):
        raise InvalidArgument(f"there is no option '{unknown[0]}', only {', '.join(known)}")
    values = {key: given.get(key) for key in known}
    return {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in values.items()}


def count(value: Any, what: str) -> int:
    if not hasattr(value, "__index__") or not 0 <= operator.index(value) < 2**64:
        raise InvalidArgument(f"{what} must be a whole number from 0, not {value!r}")
    return operator.index(value)


def rate(value: Any) -> float:
    if not isinstance(value, numbers.Real) and not hasattr(value, "item"):
        raise InvalidArgument(f"a learning rate must be a number, not {value!r}")
    return float(value)


def checked_schedule(schedule: Any) -> Any:
    return (lambda version: rate(schedule(version))) if callable(schedule) else schedule


def name(value: Any) -> str:
    if not isinstance(value, str):
        raise InvalidArgument(f"a name must be a string, not {value!r}")
    return value


def names(values: Any) -> list[str]:
    """Takes one name, or any number of them."""
    is_single = isinstance(values, str) or not isinstance(values, Iterable)
    return [name(each) for each in ([values] if is_single else values)]


def path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise InvalidArgument(f"a path must be a string or a Path, not {value!r}")
    return os.fsdecode(value)


class Handle:
    """A base that forbids pickling and copying, for objects that only refer to native state."""

    def __reduce__(self) -> NoReturn:
        raise InvalidArgument(
            f"a hotrow {type(self).__name__} cannot be pickled or copied: another process must "
            "connect for itself, and tables are saved in checkpoints"
        )


class Closable(Handle):
    """A handle that a `with` block closes."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self: _Closable) -> _Closable:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
