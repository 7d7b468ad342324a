"""A collection of tables, which pools many features in one round trip."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from operator import mul
from typing import Any

import torch
from torch import Tensor

from hotrow.client import Client
from hotrow.errors import InvalidArgument
from hotrow.torch._collection import Collection, table_options
from hotrow.torch._compile import uncompiled
from hotrow.torch._inputs import apart, require
from hotrow.torch._operators import look_up
from hotrow.torch._pooling import needs_gradient, pool_in_pytorch
from hotrow.torch._selection import IdLists
from hotrow.torch.configs import EmbeddingBagConfig, own_config
from hotrow.torch.embedding import EmbeddingBag


@dataclass(frozen=True, eq=False)
class PooledEmbeddings:
    """The rows of all features, side by side. It reads like TorchRec's KeyedTensor."""

    _dims: dict[str, int]
    _values: Tensor

    def keys(self) -> list[str]:
        return list(self._dims)

    def values(self) -> Tensor:
        """Returns a matrix with one row for each sample."""
        return self._values

    def length_per_key(self) -> list[int]:
        return list(self._dims.values())

    def offset_per_key(self) -> list[int]:
        return [0, *accumulate(self._dims.values())]

    def key_dim(self) -> int:
        return 1

    def device(self) -> torch.device:
        return self._values.device

    def to(self, device: torch.device | str, non_blocking: bool = False) -> PooledEmbeddings:
        return PooledEmbeddings(self._dims, self._values.to(device, non_blocking=non_blocking))

    def to_dict(self) -> dict[str, Tensor]:
        columns = self._values.split_with_sizes(self.length_per_key(), dim=1)
        return dict(zip(self._dims, columns, strict=True))

    def _key_indices(self) -> dict[str, int]:
        """KeyedTensor.regroup calls it."""
        return {name: index for index, name in enumerate(self._dims)}

    def __getitem__(self, feature: str) -> Tensor:
        dim = self._dims[feature]
        return self._values.narrow(1, self.offset_per_key()[self.keys().index(feature)], dim)


class EmbeddingBagCollection(Collection):
    """Pools every feature with one message to each shard. `tables` may be TorchRec's configs.

    `embedding_bags` has a module for each table, to freeze it or give it an optimizer of its own.
    """

    def __init__(
        self,
        client: Client,
        tables: Iterable[EmbeddingBagConfig],
        is_weighted: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        """With `is_weighted`, the weights of a KeyedJaggedTensor count, as in TorchRec."""
        super().__init__()
        self._is_weighted = is_weighted
        self._configs = [own_config(EmbeddingBagConfig, table) for table in tables]

        def make(config: EmbeddingBagConfig) -> EmbeddingBag:
            return EmbeddingBag(
                client,
                config.name,
                config.embedding_dim,
                mode=config.pooling,
                include_last_offset=True,
                padding_idx=config.padding_idx,
                device=device,
                dtype=dtype,
                **table_options(config),
            )

        self.embedding_bags = self._add_tables(self._configs, make)
        bags: list[Any] = self._features.modules
        self._dims = dict(zip(self._positions, self._features.dims, strict=True))
        # The features that cannot take weights, and the tables that have them.
        uses = [(feature, each) for each in self._configs for feature in each.feature_names]
        self._unweighted = {feature: each.name for feature, each in uses if each.pooling != "sum"}
        # The library drops one padding id from each list, whichever tables look that list up.
        paddings = {
            (feature, bag.padding_idx) for (feature, _), bag in zip(uses, bags, strict=True)
        }
        has_maximum = any(bag.mode == "max" for bag in bags)
        self._is_pooled_in_pytorch = has_maximum or len(paddings) > len(self._inputs.names)

    def embedding_bag_configs(self) -> list[EmbeddingBagConfig]:
        return self._configs

    def is_weighted(self) -> bool:
        return self._is_weighted

    def forward(self, features: Any) -> PooledEmbeddings:
        """Takes a KeyedJaggedTensor, or a dict. Features that no table lists are ignored.

        A dict's value is one id for each sample, a matrix or nested tensor of them, or
        (ids, offsets[, weights]) where the offsets include the last.
        """
        own, lists = self._features, self._lists(features)
        dtype = own.modules[0]._output_dtype(lists.ids.device)
        counts = list(map(lists.bag_counts.__getitem__, lists.sources))
        inverse = getattr(features, "inverse_indices_or_none", lambda: None)()
        shape = self._shape(counts, inverse is not None)
        if self._is_pooled_in_pytorch or needs_gradient(lists.weights):
            inputs = apart(lists)
            pooled = pool_in_pytorch(own, [inputs[source] for source in lists.sources], dtype)
            is_flat = len(shape) == 1
            values = torch.cat([each.flatten() if is_flat else each for each in pooled], dim=-1)
        else:
            values = look_up(own, lists, shape, dtype, own.has_padding)
        if inverse is not None:
            values = self._for_each_sample(values, counts, *inverse)
        return PooledEmbeddings(self._dims, values)

    @uncompiled
    def prefetch(self, features: Any) -> None:
        """Hands over the features of a later call, so that routing them overlaps this step."""
        lists = self._lists(features)
        if not self._is_pooled_in_pytorch and not needs_gradient(lists.weights):
            counts = list(map(lists.bag_counts.__getitem__, lists.sources))
            inverse = getattr(features, "inverse_indices_or_none", lambda: None)()
            shape = self._shape(counts, inverse is not None)
            self._features.prefetch(lists, shape, self._features.has_padding)

    def _lists(self, features: Any) -> IdLists:
        is_dict = isinstance(features, Mapping)
        if is_dict:
            lists = self._inputs.from_dict(features)
        else:
            lists = self._inputs.from_keyed(features, is_weighted=self._is_weighted)
        for feature, table in self._unweighted.items() if lists.weights is not None else ():
            value = features[feature] if is_dict else None
            has_weights = isinstance(value, (tuple, list)) and len(value) == 3
            has_weights = not is_dict or (has_weights and value[2] is not None)  # type: ignore[index]
            require(not has_weights, f"table '{table}'", "per_sample_weights need mode='sum'")
        return lists

    def _shape(self, counts: list[int], has_inverse: bool) -> list[int]:
        if has_inverse:
            return [sum(map(mul, counts, self._features.dims))]
        if counts != [counts[0]] * len(counts):
            raise InvalidArgument(
                "the features have different numbers of samples, which needs a KeyedJaggedTensor "
                f"with inverse_indices: {dict(zip(self._positions, counts, strict=True))}"
            )
        return [counts[0], self._features.width]

    def _for_each_sample(
        self, values: Tensor, counts: list[int], keys: list[str], inverse: Tensor
    ) -> Tensor:
        """inverse[k, s] is the bag that sample s has of keys[k]. Rows are taken in equal blocks."""
        dims, device = self._features.dims, values.device
        block = math.gcd(*dims)
        sources = self._inputs.sources_among(keys)
        sources_, sizes, bag_counts = torch.tensor([sources, dims, counts], device=device)
        blocks = sizes // block
        bags = inverse.to(device)[sources_].long()
        # A bag that is out of range must not pass for one of the next feature's.
        bags = bags.where((bags >= 0) & (bags < bag_counts[:, None]), values.shape[0])
        firsts = (blocks * bag_counts).cumsum(0) - blocks * bag_counts - (blocks.cumsum(0) - blocks)
        width = self._features.width // block
        places = (bags.T * blocks + firsts).repeat_interleave(blocks, dim=1, output_size=width)
        places = places + torch.arange(width, device=device)
        taken = torch.nn.functional.embedding(places, values.view(-1, block))
        return taken.view(-1, self._features.width)
