"""Pools in PyTorch what the library cannot: a maximum, or a sum whose weights are learned."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hotrow.torch._features import Features
from hotrow.torch._inputs import Bags
from hotrow.torch._operators import checked_offsets, look_up
from hotrow.torch._selection import IdLists


def needs_gradient(weights: Tensor | None) -> bool:
    return weights is not None and weights.requires_grad and torch.is_grad_enabled()


def is_in_a_bag(ids: Tensor, offsets: Tensor, padding: int | None) -> Tensor:
    is_within = torch.arange(ids.shape[0], device=ids.device) < offsets[-1]
    return is_within if padding is None else is_within & (ids != padding)


def pool_in_pytorch(features: Features, inputs: list[Bags], dtype: torch.dtype) -> list[Tensor]:
    """Fetches each id's row in one round trip, and returns each feature's pooled rows."""
    modules: list[Any] = features.modules
    offsets, are_wanted = [], []
    for module, (ids, given, _) in zip(modules, inputs, strict=True):
        offsets.append(checked_offsets(given, ids.shape[0], module._title))
        are_wanted.append(is_in_a_bag(ids, offsets[-1], module.padding_idx))
    counts = [each.ids.shape[0] for each in inputs]
    lists = IdLists(
        torch.cat([each.ids for each in inputs]),
        [0, *accumulate(counts)],
        list(range(len(inputs))),
        is_wanted=torch.cat(are_wanted),
    )
    sizes = [count * dim for count, dim in zip(counts, features.dims, strict=True)]
    fetched = look_up(features, lists, [sum(sizes)], torch.float32, False).split_with_sizes(sizes)
    rows = [part.view(-1, dim) for part, dim in zip(fetched, features.dims, strict=True)]
    return [
        pool(module.mode, rows[i], are_wanted[i], offsets[i], inputs[i].weights).to(dtype)
        for i, module in enumerate(modules)
    ]


def pool(
    mode: str, rows: Tensor, is_wanted: Tensor, offsets: Tensor, weights: Tensor | None
) -> Tensor:
    """The rows that are not wanted are zeros, and include any past the last offset."""
    if offsets.shape[0] == 1:  # PyTorch crashes on rows that have no bag to be in.
        return rows[:0]
    places = torch.arange(rows.shape[0], device=rows.device)
    if mode == "sum":
        if weights is not None:
            torch._check(weights.shape[0] == rows.shape[0])  # A compiler cannot tell that.
            rows = rows * weights.where(is_wanted, 0)[:, None]
        return functional.embedding_bag(places, rows, offsets[:-1], mode="sum")
    sizes = functional.pad(is_wanted.cumsum(0), (1, 0))[offsets].diff()[:, None]
    if mode == "mean":
        return functional.embedding_bag(places, rows, offsets[:-1], mode="sum") / sizes.clamp(min=1)
    rows = rows.where(is_wanted[:, None], -torch.inf)
    return functional.embedding_bag(places, rows, offsets[:-1], mode="max").where(sizes != 0, 0)
