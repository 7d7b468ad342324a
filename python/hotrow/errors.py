"""What hotrow raises. An error on a server reaches the client with the same type."""

import re
from typing import ClassVar

# These are what hotrow::printable escapes, less tabs and line breaks, which a traceback needs.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def _escape(control: re.Match[str]) -> str:
    return "".join(f"\\x{byte:02x}" for byte in control[0].encode())


class Error(Exception):
    """The base of every error that hotrow raises."""

    # The codes are those of hotrow::ErrorCode.
    code: ClassVar[int] = 6

    def __str__(self) -> str:
        """Messages quote names, whose control characters must not drive a terminal."""
        return _CONTROL.sub(_escape, super().__str__())


class InvalidArgument(Error, ValueError):
    """The call or its input was wrong. Nothing has changed."""

    code = 1


class OutOfMemory(Error, MemoryError):
    """A shard or device is full. Its rows are intact, and it keeps serving."""

    code = 2


class Timeout(Error, TimeoutError):
    """A deadline passed. The message names the peer or the missing ranks."""

    code = 3


class Unavailable(Error):
    """A peer cannot be reached, went away or was restarted."""

    code = 4


class DeviceError(Error):
    """CUDA failed."""

    code = 5


class InternalError(Error):
    """The system failed in a way that no argument explains, or a scheduled function raised."""

    code = 6


class IoError(Error, OSError):
    """A file could not be read or written. Earlier checkpoints are intact."""

    code = 7


class DataLoss(Error):
    """A checkpoint is damaged or incomplete. The message names the file."""

    code = 8


class Cancelled(Error):
    """The work was called off."""

    code = 9


_BY_CODE = {each.code: each for each in Error.__subclasses__()}


def type_of(code: int) -> type[Error]:
    return _BY_CODE[code]
