"""Turns the ways of giving a module its ids into IdLists. torch.compile traces all of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate
from operator import add, attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hotrow.errors import InvalidArgument
from hotrow.torch._selection import OFFSETS_RULE, IdLists, are_offsets_valid

_form_of = attrgetter("shape", "dtype", "device", "layout")
_is_nested = attrgetter("is_nested")


class Bags(NamedTuple):
    """One feature's flat ids, with offsets that include the last."""

    ids: Tensor
    offsets: Tensor
    weights: Tensor | None = None


def require(holds: bool, what: str, rule: str) -> None:
    if not holds:
        raise InvalidArgument(f"{what}: {rule}")


def checked_integers(ids: object, what: str, name: str = "ids") -> Tensor:
    if not isinstance(ids, Tensor):
        raise InvalidArgument(f"{what}: {name} must be a tensor, not {type(ids).__name__}")
    if ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool:
        raise InvalidArgument(f"{what}: {name} must be integers, not {ids.dtype}")
    if not ids.is_nested and ids.layout != torch.strided:
        raise InvalidArgument(f"{what}: {name} must not be a sparse tensor")
    return ids


def as_jagged(nested: Tensor) -> Any:
    """Returns a nested tensor in the jagged layout, with no gaps in its values."""
    jagged: Any = nested
    if nested.layout == torch.jagged and jagged.lengths() is None:
        return jagged
    return torch.nested.as_nested_tensor(list(jagged.unbind()), layout=torch.jagged)


def even_offsets(count: int, size: int, device: torch.device) -> Tensor:
    return torch.arange(count + 1, device=device) * size


def bags_of(what: str, ids: Any, offsets: Any = None, weights: Any = None) -> Bags:
    """Takes a matrix or nested tensor of ids, or flat ids with offsets that include the last."""
    ids = checked_integers(ids, what)
    require(weights is None or isinstance(weights, Tensor), what, "weights must be a tensor")
    require(ids.dim() in (1, 2), what, f"ids must be 1-D or 2-D, not {ids.dim()}-D")
    require(
        offsets is None or ids.dim() == 1, what, "2-D ids are bags already, and take no offsets"
    )
    if ids.is_nested:
        jagged = as_jagged(ids)
        ids, offsets = jagged.values(), jagged.offsets()
        if weights is not None and weights.is_nested:
            weights = as_jagged(weights).values()
    if weights is not None:
        require(weights.shape == ids.shape, what, "per_sample_weights need the shape of ids")
        weights = weights.reshape(-1)
    if ids.dim() == 2:
        return Bags(ids.reshape(-1), even_offsets(ids.shape[0], ids.shape[1], ids.device), weights)
    require(offsets is not None, what, "1-D ids need 1-D offsets")
    require(checked_integers(offsets, what, "offsets").dim() == 1, what, "1-D ids need 1-D offsets")
    require(offsets.shape[0] != 0, what, "offsets that include the last cannot be empty")
    return Bags(ids, offsets.to(ids.device), weights)


def bags_of_call(bag: Any, ids: Tensor, offsets: Tensor | None, weights: Tensor | None) -> Bags:
    """Takes the arguments of a call to an EmbeddingBag."""
    what = bag._title
    require(weights is None or bag.mode == "sum", what, "per_sample_weights need mode='sum'")
    if offsets is not None and not bag.include_last_offset:
        is_flat = checked_integers(ids, what).dim() == 1
        if checked_integers(offsets, what, "offsets").dim() == 1 and is_flat:
            last = offsets.new_full((1,), ids.shape[0], dtype=torch.int64)
            offsets = torch.cat([offsets.long(), last])
    return bags_of(what, ids, offsets, weights)


def asserted_offsets(offsets: Tensor, count: int) -> Tensor:
    """Has the offsets' device check them against that many ids, with no wait on the host."""
    torch._assert_async(are_offsets_valid(offsets, count), OFFSETS_RULE)
    return offsets


def end_to_end(features: list[Bags], sources: list[int], *, may_stop_short: bool) -> IdLists:
    weights = None
    if any(each.weights is not None for each in features):
        one = torch.ones(1, device=features[0].ids.device)
        weights = torch.cat(
            [one.expand_as(ids) if own is None else own for ids, _, own in features]
        )
    return IdLists(
        torch.cat([each.ids for each in features]),
        [0, *accumulate([each.ids.shape[0] for each in features])],
        sources,
        torch.cat([each.offsets for each in features]),
        [each.offsets.shape[0] - 1 for each in features],
        weights,
        False,
        may_stop_short,
    )


def first_bags(lists: IdLists) -> list[int]:
    """Returns where each list's offsets start, and then where a next list's would."""
    gaps = [0 if lists.are_joined else 1] * len(lists.bag_counts)
    return [0, *accumulate(map(add, lists.bag_counts, gaps))]


def by_feature(lists: IdLists, by_list: Sequence[Any]) -> list[Any]:
    """Takes a value for each list, and returns for each feature that of the list it looks up."""
    return list(map(by_list.__getitem__, lists.sources))


def bags_by_feature(lists: IdLists) -> list[Bags]:
    ids, offsets, weights, counts = lists.ids, lists.offsets, lists.weights, lists.bag_counts
    if offsets is None:
        offsets = torch.arange(ids.shape[0] + 1, device=ids.device)
    firsts = first_bags(lists)
    bounds: list[Any] = lists.bounds or [0, *[offsets[first].item() for first in firsts[1:]]]
    by_list = []
    for number, count in enumerate(counts):
        start, end = bounds[number], bounds[number + 1]
        own = offsets[firsts[number] : firsts[number] + count + 1]
        own = own - start if lists.are_joined else own
        by_list.append(Bags(ids[start:end], own, None if weights is None else weights[start:end]))
    return by_feature(lists, by_list)


def _are_alike(values: list[Any]) -> bool:
    if set(map(type, values)) != {Tensor} or any(map(_is_nested, values)):
        return False
    return len(set(map(_form_of, values))) == 1


class Inputs:
    """The features that a collection takes, which a table or several may each look up."""

    def __init__(self, looked_up: list[str]) -> None:
        self.names = list(dict.fromkeys(looked_up))
        self.sources = [self.names.index(name) for name in looked_up]
        self._looked_up = looked_up
        # The keys of the last KeyedJaggedTensor, and the sources among those.
        self._last_keys: tuple[list[str], list[int]] = (self.names, self.sources)

    def sources_among(self, keys: list[str]) -> list[int]:
        last_keys, sources = self._last_keys
        if torch.compiler.is_compiling() or keys != last_keys:
            self._require_all(keys)
            sources = [keys.index(name) for name in self._looked_up]
            if not torch.compiler.is_compiling():
                self._last_keys = list(keys), sources
        return sources

    def _require_all(self, keys: Any) -> None:
        for name in self.names:
            if name not in keys:
                raise InvalidArgument(f"feature '{name}' is not among {list(keys)}")

    def from_dict_or_keyed(self, features: Any, *, is_weighted: bool) -> IdLists:
        if isinstance(features, Mapping):
            return self.from_dict(features)
        return self.from_keyed(features, is_weighted=is_weighted)

    def from_keyed(self, features: Any, *, is_weighted: bool) -> IdLists:
        if not hasattr(features, "offset_per_key"):
            raise InvalidArgument(
                f"features must be a dict or a KeyedJaggedTensor, not {type(features).__name__}"
            )
        keys, what = features.keys(), "a KeyedJaggedTensor"
        sources = self.sources_among(keys)
        ids = checked_integers(features.values(), what)
        require(ids.dim() == 1, what, "its values must be 1-D")
        weights = features.weights_or_none() if is_weighted else None
        if is_weighted:
            require(weights is not None, what, "this collection is weighted, but it has no weights")
            require(weights.shape == ids.shape, what, "it needs one weight for each id")  # type: ignore[union-attr]
        is_variable = getattr(features, "variable_stride_per_key", bool)()
        counts = features.stride_per_key() if is_variable else [features.stride()] * len(keys)
        # A compiled graph would be made anew for each batch's bounds.
        knows_bounds = hasattr(features, "offset_per_key_or_none")
        bounds = None
        if knows_bounds and not torch.compiler.is_compiling():
            bounds = features.offset_per_key_or_none()
        offsets = checked_integers(features.offsets(), what, "offsets")
        return IdLists(ids, bounds or [], sources, offsets, counts, weights)

    def from_dict(self, features: Mapping[str, Any]) -> IdLists:
        """The values are as EmbeddingBagCollection.forward describes."""
        if not torch.compiler.is_compiling():
            values: list[Any] = list(map(features.get, self.names))
            if _are_alike(values):
                return self._from_alike(values)
        self._require_all(features)
        listed = []
        may_stop_short = False
        # Features of one shape share their offsets, so that few are made.
        made: list[tuple[Any, Tensor]] = []
        for name in self.names:
            what, value = f"feature '{name}'", features[name]
            parts: list[Any] = list(value) if isinstance(value, (tuple, list)) else [value]
            require(1 <= len(parts) <= 3, what, "it must be ids, or (ids, offsets[, weights])")
            ids = checked_integers(parts[0], what)
            offsets, weights = [*parts[1:], None, None][:2]
            may_stop_short = may_stop_short or offsets is not None
            if offsets is None and not ids.is_nested and ids.dim() in (1, 2):
                known = [each for shape, each in made if shape == ids.shape]
                size = 1 if ids.dim() == 1 else ids.shape[1]
                even = known[0] if known else even_offsets(ids.shape[0], size, ids.device)
                made.append((ids.shape, even))
                if weights is not None:
                    require(weights.shape == ids.shape, what, "weights need the shape of ids")
                    weights = weights.reshape(-1)
                ids, offsets = ids.reshape(-1), even
            listed.append(bags_of(what, ids, offsets, weights))
        return end_to_end(listed, self.sources, may_stop_short=may_stop_short)

    def _from_alike(self, tensors: list[Tensor]) -> IdLists:
        what = f"feature '{self.names[0]}'"
        first = checked_integers(tensors[0], what)
        require(first.dim() in (1, 2), what, f"ids must be 1-D or 2-D, not {first.dim()}-D")
        ids, count, size = torch.stack(tensors).view(-1), len(tensors), first.numel()
        bounds = list(range(0, count * size + 1, size)) if size else [0] * (count + 1)
        bag_counts = [len(first)] * count
        if size == len(first):
            return IdLists(ids, bounds, self.sources, None, bag_counts)
        offsets = even_offsets(count * len(first), first.shape[1], ids.device)
        return IdLists(ids, bounds, self.sources, offsets, bag_counts)
