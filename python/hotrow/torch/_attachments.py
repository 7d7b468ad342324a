"""A job's dense state as the attachments of a checkpoint.

Each tensor is an attachment named by its place in the state, such as "model/top.0.weight". One more
holds the rest of the state, and says which tensor belongs where.
"""

import copy
import io
import pickle
from collections.abc import Callable, Container, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hotrow.checkpoint import Attachment
from hotrow.errors import InvalidArgument

# Exports leave out the names that start with this.
_TRAINING = "training/"
REST = _TRAINING + "torch"
# This many characters fit in an attachment's name, even at four bytes each.
_MAX_NAME_LENGTH = 250

_DTYPES = {
    torch.bool: "BOOL",
    torch.uint8: "U8",
    torch.int8: "I8",
    torch.uint16: "U16",
    torch.int16: "I16",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.uint32: "U32",
    torch.int32: "I32",
    torch.float32: "F32",
    torch.uint64: "U64",
    torch.int64: "I64",
    torch.float64: "F64",
}


def to_attachments(state: Mapping[str, Any], progress: Callable[[], None]) -> dict[str, Attachment]:
    """The attachments share the memory of the state's tensors where they can."""
    attachments: dict[str, Attachment] = {}
    # The name, dtype and shape of each tensor, in the order of map_leaves.
    listed: list[tuple[str, torch.dtype | None, tuple[int, ...]]] = []
    placeholder = torch.empty(0)

    def attach(place: str, tensor: Tensor) -> Tensor:
        if hasattr(tensor, "device_mesh"):
            raise InvalidArgument(f"'{place}' is spread over the ranks; save its full_tensor()")
        name = _unused_name(place, attachments)
        if _is_plain(tensor):
            attachments[name] = _elements_of(tensor)
            listed.append((name, tensor.dtype, tuple(tensor.shape)))
        else:
            attachments[name] = _pickled(tensor.detach())
            listed.append((name, None, ()))
        if not tensor.is_cpu:
            progress()
        return placeholder

    def is_leaf(value: Any) -> bool:
        return _is_tensor(value) or (isinstance(value, dict) and "param_groups" in value)

    def attach_leaf(place: str, leaf: Any) -> Any:
        """Only an optimizer's tensors are named so that exports leave them out."""
        if not _is_tensor(leaf):
            return map_leaves(leaf, _is_tensor, attach, _TRAINING + place)
        return attach(f"_{place}" if place.startswith(_TRAINING) else place, leaf)

    rest = {key: map_leaves(value, is_leaf, attach_leaf, str(key)) for key, value in state.items()}
    return {**attachments, REST: _pickled((rest, listed))}


def from_attachments(attachments: Mapping[str, Attachment]) -> dict[str, Any]:
    """Returns the state, whose tensors are on the host and take over the attachments' memory."""
    rest, listed = unpickle(attachments[REST].data)
    upcoming = iter(listed)

    def fetch(place: str, placeholder: Tensor) -> Any:
        name, dtype, shape = next(upcoming)
        attachment = attachments[name]
        return unpickle(attachment.data) if dtype is None else tensor_of(attachment, dtype, shape)

    state: dict[str, Any] = map_leaves(rest, _is_tensor, fetch)
    return state


def tensor_of(attachment: Attachment, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    """Bytes beyond those that the shape takes are ignored."""
    size = torch.Size(shape).numel() * dtype.itemsize
    if size == 0:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.from_numpy(attachment.data[:size]).view(dtype).view(shape)


def unpickle(data: Any) -> Any:
    return torch.load(io.BytesIO(data), "cpu", weights_only=True)


def map_leaves(
    value: Any, is_leaf: Callable[[Any], bool], change: Callable[[str, Any], Any], place: str = ""
) -> Any:
    """Copies nested lists, tuples and dicts, with change(place, leaf) in place of each leaf."""

    def below(key: object, child: Any) -> Any:
        return map_leaves(child, is_leaf, change, f"{place}/{key}" if place else str(key))

    if is_leaf(value):
        return change(place, value)
    if type(value) in (list, tuple):
        return type(value)(below(*each) for each in enumerate(value))
    if isinstance(value, dict):
        value = copy.copy(value)  # That keeps its type, and a state dict's versions.
        for key in value:
            value[key] = below(key, value[key])
    return value


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor)


def _is_plain(tensor: Tensor) -> bool:
    """Whether its dtype, shape and elements are all there is to it."""
    is_special = tensor.is_quantized or tensor.is_meta or tensor.is_nested
    return type(tensor.detach()) is Tensor and tensor.layout == torch.strided and not is_special


def _unused_name(place: str, taken: Container[str]) -> str:
    """Different places may be spelled alike, as those of {1: a, "1": b} are."""
    name = stem = "".join(c if c.isprintable() else "?" for c in place[:_MAX_NAME_LENGTH]) or "?"
    copies = 1
    while name in taken or name == REST:
        copies += 1
        name = f"{stem}#{copies}"
    return name


def _elements_of(tensor: Tensor) -> Attachment:
    packed = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    # A tensor with one element or none counts as contiguous whatever its strides.
    data = packed.as_strided((packed.numel(),), (1,)).view(torch.uint8).numpy()
    if tensor.dtype in _DTYPES:
        return Attachment(_DTYPES[tensor.dtype], tuple(tensor.shape), data)
    return Attachment("U8", (*tensor.shape, tensor.dtype.itemsize), data)


def _pickled(value: Any) -> Attachment:
    file = io.BytesIO()
    try:
        torch.save(value, file)
        unpickle(file.getbuffer())  # It must fail now, and not when the checkpoint is needed.
    except (AttributeError, TypeError, pickle.PickleError) as error:
        raise InvalidArgument(
            f"only what torch.load takes with weights_only=True can be saved: {error}"
        ) from error
    data = np.frombuffer(file.getbuffer(), np.uint8)
    return Attachment("U8", data.shape, data)
