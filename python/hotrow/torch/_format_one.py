"""The dense state in checkpoints of format 1, which had no attachments.

Each tensor of several elements is a variable there, and the rest is in the metadata.
"""

import base64
import re
from typing import Any

from torch import Tensor

from hotrow.checkpoint import CheckpointContents, CheckpointInfo
from hotrow.torch._attachments import map_leaves, tensor_of, unpickle

_METADATA_KEY = "torch"
# This key marks a dict that stands for a tensor, and names its variable.
_STORED = "hotrow_variable"
# A tensor whose shape or dtype had changed since an earlier save got a variable of such a name.
_CHANGED = re.compile(r"(.*) \(\([\d, ]*\), 'torch\.(?:float32|int32)'\)", re.DOTALL)


def has_state_in_variables(info: CheckpointInfo) -> bool:
    return _METADATA_KEY in info.metadata


def from_variables(contents: CheckpointContents) -> tuple[dict[str, Any], set[str]]:
    """Returns the state, and the names of the variables made for it and for earlier states."""
    names = set()

    def fetch(place: str, stored: dict[str, Any]) -> Tensor:
        names.add(stored[_STORED])
        tensor = tensor_of(contents.variables[stored[_STORED]], stored["dtype"], stored["shape"])
        return tensor.clone()  # Places that were spelled alike have one variable.

    rest = unpickle(base64.b64decode(contents.info.metadata[_METADATA_KEY]))
    state = map_leaves(rest, lambda value: isinstance(value, dict) and _STORED in value, fetch)
    for name in contents.variables:
        if changed := _CHANGED.fullmatch(name):
            names |= {name, changed[1]}
    return state, names
