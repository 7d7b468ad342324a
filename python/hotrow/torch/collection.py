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
from torch.utils._pytree import register_pytree_node

from hotrow.client import Client
from hotrow.errors import InvalidArgument
from hotrow.torch._collection import Collection, table_options
from hotrow.torch._compile import uncompiled
from hotrow.torch._inputs import bags_by_feature, by_feature, require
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


# DDP and other tools then find the tensor in a model's output.
register_pytree_node(
    PooledEmbeddings,
    lambda pooled: ([pooled._values], pooled._dims),
    lambda values, dims: PooledEmbeddings(dims, *values),
)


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

        A KeyedJaggedTensor's weights count only with `is_weighted`, and if its features differ in
        batch size it needs inverse_indices. A feature that feeds several tables is named
        "feature@table" in the result. On a GPU the host waits once to learn where each feature's
        ids end, unless they are dense tensors or a KeyedJaggedTensor that is not compiled and has
        had sync() called.
        """
        own, lists = self._features, self._lists(features)
        dtype = own.modules[0]._output_dtype(lists.ids.device)
        shape = self._shape(features, lists)
        if self._is_pooled_in_pytorch or needs_gradient(lists.weights):
            pooled = pool_in_pytorch(own, bags_by_feature(lists), dtype)
            is_flat = len(shape) == 1
            values = torch.cat([each.flatten() if is_flat else each for each in pooled], dim=-1)
        else:
            values = look_up(own, lists, shape, dtype, own.has_padding)
        if (inverse := inverse_of(features)) is not None:
            keys, bags = inverse
            bags = bags.to(values.device)[self._inputs.sources_among(keys)]
            values = _for_each_sample(values, bags, _bag_counts(lists), own.dims)
        return PooledEmbeddings(self._dims, values)

    @uncompiled
    def prefetch(self, features: Any) -> None:
        """Hands over the features of a later call, so that routing them overlaps this step."""
        lists = self._lists(features)
        if not self._is_pooled_in_pytorch and not needs_gradient(lists.weights):
            shape = self._shape(features, lists)
            self._features.prefetch(lists, shape, self._features.has_padding)

    def _lists(self, features: Any) -> IdLists:
        lists = self._inputs.from_dict_or_keyed(features, is_weighted=self._is_weighted)
        if lists.weights is not None:
            for feature, table in self._unweighted.items():
                rule = "per_sample_weights need mode='sum'"
                require(not _has_weights(features, feature), f"table '{table}'", rule)
        return lists

    def _shape(self, features: Any, lists: IdLists) -> list[int]:
        """Features that share their bags among samples are fetched one after the other."""
        counts = _bag_counts(lists)
        if inverse_of(features) is not None:
            return [sum(map(mul, counts, self._features.dims))]
        if counts != [counts[0]] * len(counts):
            raise InvalidArgument(
                "the features have different numbers of samples, which needs a KeyedJaggedTensor "
                f"with inverse_indices: {dict(zip(self._positions, counts, strict=True))}"
            )
        return [counts[0], self._features.width]


def _bag_counts(lists: IdLists) -> list[int]:
    return by_feature(lists, lists.bag_counts)


def inverse_of(features: Any) -> Any:
    has_method = hasattr(features, "inverse_indices_or_none")
    return features.inverse_indices_or_none() if has_method else None


def _has_weights(features: Any, name: str) -> bool:
    """Call it only if some feature has them."""
    if not isinstance(features, Mapping):
        return True
    value = features[name]
    return isinstance(value, (tuple, list)) and len(value) == 3 and value[2] is not None


def _for_each_sample(values: Tensor, bags: Tensor, counts: list[int], dims: list[int]) -> Tensor:
    """Gives each sample its bags' rows, side by side. bags[f, s] is sample s's bag of feature f.

    `values` has each feature's rows in turn. All are cut into blocks of a size that divides every
    dim, so that one operation can take them.
    """
    size, device = math.gcd(*dims), values.device
    rows, row_blocks = torch.tensor([counts, [dim // size for dim in dims]], device=device)
    first_blocks = (rows * row_blocks).cumsum(0) - rows * row_blocks
    first_columns = row_blocks.cumsum(0) - row_blocks
    # A bag that is out of range must not pass for one of the next feature's.
    bags = bags.long().where((bags >= 0) & (bags < rows[:, None]), values.shape[0])
    starts = bags.T * row_blocks + first_blocks - first_columns
    columns = torch.arange(sum(dims) // size, device=device)
    blocks = starts.repeat_interleave(row_blocks, dim=1, output_size=len(columns)) + columns
    return torch.nn.functional.embedding(blocks, values.view(-1, size)).view(-1, sum(dims))
