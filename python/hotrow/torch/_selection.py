"""A call's ids as the library takes them: a few flat tensors, however many features it has.

Nothing here loops over features. Their places in those tensors are one small array on the host.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hotrow import _native
from hotrow._tensors import keep_for_current_stream
from hotrow.errors import InvalidArgument

OFFSETS_RULE = "offsets must start at 0, never fall, and stay in the ids"
# These are the columns of a Selection's places, in the order of Place in native/features.cpp.
FIRST_KEY, KEY_COUNT, FIRST_BAG, ROW_COUNT, FIRST_OFFSET = PLACE_COLUMNS = range(5)

# These are each feature's padding id and whether it has one, since every int64 is an id.
Paddings = tuple[NDArray[np.int64], NDArray[np.bool_]]

_DROP_SINGLE_BAGS = {
    torch.int32: _native.drop_single_bags_32,
    torch.int64: _native.drop_single_bags_64,
}


def are_offsets_valid(offsets: Tensor, count: int) -> Tensor:
    """Says, on the offsets' own device, whether they keep OFFSETS_RULE for that many ids."""
    return (offsets[0] == 0) & (offsets[-1] <= count) & (offsets.diff() >= 0).all()


class IdLists(NamedTuple):
    """Lists of ids that lie end to end in one tensor, as in a KeyedJaggedTensor."""

    ids: Tensor
    # Where each list starts in `ids`, and where the last ends. Joined offsets can say that instead.
    bounds: list[int]
    # The list that each of a module's features looks up.
    sources: list[int]
    # Offsets cut the lists into these numbers of bags. Without them, each id has a row of its own.
    offsets: Tensor | None = None
    bag_counts: list[int] = []  # noqa: RUF012
    weights: Tensor | None = None
    # Joined offsets run on from list to list. Otherwise each list has its own, from 0 to its end.
    are_joined: bool = True
    # Whether offsets that are not joined may end before their list does.
    may_stop_short: bool = False
    # Ids for which this is false are not looked up, and give zeros.
    is_wanted: Tensor | None = None


class Selection(NamedTuple):
    """Copies of a call's ids, since the caller may reuse its tensors before step()."""

    keys: Tensor
    # These two are empty if there are none. The offsets hold nothing if no feature needs them.
    offsets: Tensor
    weights: Tensor
    # It has a row for each feature, and is on the host.
    places: Tensor

    def native(self) -> Any:
        keys, offsets, weights, places = self
        return (
            (keys.data_ptr(), keys.numel()),
            (offsets.data_ptr(), offsets.numel()),
            (weights.data_ptr(), weights.numel()),
            (places.data_ptr(), places.numel() // len(PLACE_COLUMNS)),
        )

    def keep_for_current_stream(self) -> None:
        for tensor in self:
            keep_for_current_stream(tensor)

    def equals(self, other: Selection) -> bool:
        if self.keys.device != other.keys.device or not torch.equal(self.places, other.places):
            return False
        if (self.places[:, FIRST_BAG] >= 0).any() and not torch.equal(self.offsets, other.offsets):
            return False
        return torch.equal(self.keys, other.keys) and torch.equal(self.weights, other.weights)


def selection_like(lists: IdLists, drops_padding: bool) -> Selection:
    """Returns empty tensors of the shapes that select() gives."""
    ids, offsets, weights = lists.ids, lists.offsets, lists.weights
    if offsets is not None:
        offset_count = offsets.shape[0]
    else:
        offset_count = ids.shape[0] + 1 if drops_padding or lists.is_wanted is not None else 0
    return Selection(
        ids.new_empty(ids.shape, dtype=torch.int64),
        ids.new_empty(offset_count, dtype=torch.int64),
        ids.new_empty(0 if weights is None else ids.shape, dtype=torch.float32),
        torch.empty(len(lists.sources), len(PLACE_COLUMNS), dtype=torch.int64, device="cpu"),
    )


def select(lists: IdLists, paddings: Paddings | None) -> Selection:
    """`paddings` has an id for each feature that is to be left out of its list."""
    device, given = lists.ids.device, lists.offsets
    keys = _copy(lists.ids, device, torch.int64)
    weights = _copy(lists.weights, device, torch.float32)
    places = _places_of_lists(lists)
    is_wanted = lists.is_wanted
    if paddings is not None:
        is_id = _is_not_padding(keys, places, lists.sources, paddings)
        is_wanted = is_id if is_wanted is None else is_id & is_wanted
    if is_wanted is not None:
        offsets = _copy(given, device, torch.int64)
        offsets = _drop_unwanted(keys, offsets, weights, places, is_wanted)
    elif given is None or lists.weights is not None or _has_bags(given, places):
        offsets = _copy(given, device, torch.int64)
    else:
        offsets = keys.new_empty(given.shape)
    return Selection(keys, offsets, weights, torch.from_numpy(places.take(lists.sources, 0)))


def _has_bags(offsets: Tensor, places: NDArray[np.int64]) -> bool:
    """On the host, it first marks in `places` the lists whose bags all have one id."""
    if not offsets.is_cpu or not offsets.is_contiguous() or offsets.dtype not in _DROP_SINGLE_BAGS:
        return True
    extents = (offsets.data_ptr(), offsets.shape[0]), (places.ctypes.data, len(places))
    return _DROP_SINGLE_BAGS[offsets.dtype](*extents)


def is_capturing(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def _copy(tensor: Tensor | None, device: torch.device, dtype: torch.dtype) -> Tensor:
    if tensor is None:
        return torch.empty(0, dtype=dtype, device=device)
    return tensor.to(device, dtype, copy=True, memory_format=torch.contiguous_format)


def _places_of_lists(lists: IdLists) -> NDArray[np.int64]:
    """Returns a row of places for each list."""
    places = np.zeros(
        (len(lists.bag_counts) or len(lists.bounds) - 1, len(PLACE_COLUMNS)), np.int64
    )
    first_keys, key_counts, first_bags, row_counts, first_offsets = places.T
    bounds = np.array(lists.bounds, np.int64)
    if (offsets := lists.offsets) is None:
        first_keys[:], first_bags[:] = bounds[:-1], -1
        key_counts[:] = row_counts[:] = bounds[1:] - first_keys
        return places
    row_counts[:] = lists.bag_counts
    (row_counts if lists.are_joined else row_counts + 1)[:-1].cumsum(out=first_bags[1:])
    if first_bags[-1] + row_counts[-1] != offsets.shape[0] - 1:
        raise InvalidArgument(f"{len(offsets)} offsets cannot give {lists.bag_counts} bags")
    if lists.bounds:
        first_keys[:] = bounds[:-1]
        np.subtract(bounds[1:], first_keys, out=key_counts)
    elif not is_capturing(offsets):
        ends = _read(offsets, first_bags + row_counts)
        first_keys[1:] = ends[:-1]
        np.subtract(ends, first_keys, out=key_counts)
    elif len(places) == 1:
        key_counts[0] = lists.ids.shape[0]
    else:
        raise InvalidArgument("call a KeyedJaggedTensor's sync() before a CUDA graph captures it")
    if lists.are_joined:
        first_offsets[:] = first_keys
    elif lists.may_stop_short and not is_capturing(offsets):
        np.minimum(_read(offsets, first_bags + row_counts), key_counts, out=key_counts)
    return places


def _read(tensor: Tensor, indexes: NDArray[np.int64]) -> NDArray[np.int64]:
    """On a GPU it waits for the stream."""
    found = tensor.numpy()[indexes] if tensor.is_cpu else tensor[indexes].cpu().numpy()
    return np.asarray(found, np.int64)


def _spread(values: NDArray[Any], counts: NDArray[np.int64], device: torch.device) -> Tensor:
    """Returns each value that many times, or just the value if all are the same."""
    if (values == values[0]).all():
        return torch.tensor(values[0].item(), device="cpu")
    repeats = torch.from_numpy(counts).to(device)
    return (
        torch.from_numpy(values)
        .to(device)
        .repeat_interleave(repeats, output_size=int(counts.sum()))
    )


def _is_not_padding(
    keys: Tensor, places: NDArray[np.int64], sources: Sequence[int], paddings: Paddings
) -> Tensor:
    ids, has_padding = (np.zeros(len(places), each.dtype) for each in paddings)
    ids[sources], has_padding[sources] = paddings
    sizes = np.diff(places[:, FIRST_KEY], append=len(keys))
    if (sizes < 0).any():
        raise InvalidArgument(OFFSETS_RULE)
    return (keys != _spread(ids, sizes, keys.device)) | ~_spread(has_padding, sizes, keys.device)


def _drop_unwanted(
    keys: Tensor, offsets: Tensor, weights: Tensor, places: NDArray[np.int64], is_wanted: Tensor
) -> Tensor:
    """Moves the wanted keys and weights to the front, updates `places`, and returns new offsets.

    An id that had a row of its own becomes a bag, which is empty if the id is not wanted.
    """
    first_keys, key_counts, first_bags, row_counts, first_offsets = places.T
    wanted_before = torch.nn.functional.pad(is_wanted.cumsum(0), (1, 0))
    if len(offsets) == 0:
        first_bags[:] = first_keys
        offsets = wanted_before
    else:
        sizes = np.diff(first_bags, append=len(offsets))
        offsets = offsets + _spread(first_keys - first_offsets, sizes, keys.device)
        ends = _read(offsets, np.stack([first_bags, first_bags + row_counts]))
        is_in_order = ends[1, -1] <= len(keys) and bool((offsets.diff() >= 0).all())
        if not is_in_order or (ends != [first_keys, first_keys + key_counts]).any():
            raise InvalidArgument(OFFSETS_RULE)
        offsets = wanted_before[offsets]
    starts, ends = _read(wanted_before, np.stack([first_keys, first_keys + key_counts]))
    first_keys[:], key_counts[:], first_offsets[:] = starts, ends - starts, starts
    order = is_wanted.nonzero()[:, 0]
    keys[: len(order)] = keys[order]
    if len(weights) != 0:
        weights[: len(order)] = weights[order]
    return offsets
