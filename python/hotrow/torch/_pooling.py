"""Pools in PyTorch what the library cannot: a maximum, or a sum whose weights are learned."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from hotrow.torch._features import Features
from hotrow.torch._inputs import Bags
from hotrow.torch._operators import checked_offsets, look_up
from hotrow.torch._selection import IdLists


def needs_gradient(weights: Tensor | None) -> bool:
    return weights is not None and weights.requires_grad and torch.is_grad_enabled()


def pool_in_pytorch(features: Features, inputs: list[Bags], dtype: torch.dtype) -> list[Tensor]:
    """Fetches each id's row in one round trip, and returns each feature's pooled rows."""
    modules: list[Any] = features.modules
    offsets, are_wanted = [], []
    for module, (ids, given, _) in zip(modules, inputs, strict=True):
        offsets.append(checked_offsets(given, ids.shape[0], module._title))
        is_wanted = torch.arange(ids.shape[0], device=ids.device) < offsets[-1][-1]
        has_padding = module.padding_idx is not None
        are_wanted.append(is_wanted & (ids != module.padding_idx) if has_padding else is_wanted)
    counts = [each.ids.shape[0] for each in inputs]
    lists = IdLists(
        torch.cat([each.ids for each in inputs]),
        [0, *accumulate(counts)],
        list(range(len(inputs))),
        is_wanted=torch.cat(are_wanted),
    )
    sizes = [count * dim for count, dim in zip(counts, features.dims, strict=True)]
    fetched = look_up(features, lists, [sum(sizes)], torch.float32, False).split_with_sizes(sizes)
    pooled = []
    for number, module in enumerate(modules):
        # The ids that are not wanted point to one more row, which PyTorch takes for the padding.
        rows = torch.nn.functional.pad(fetched[number].view(-1, module.embedding_dim), (0, 0, 1, 0))
        places = torch.arange(1, counts[number] + 1, device=rows.device) * are_wanted[number]
        weights = inputs[number].weights if module.mode == "sum" else None
        bags = torch.nn.functional.embedding_bag(
            places,
            rows,
            offsets[number][:-1],
            mode=module.mode,
            per_sample_weights=None if weights is None else weights.float(),
            padding_idx=0,
        )
        pooled.append(bags.to(dtype))
    return pooled
