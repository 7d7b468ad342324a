"""Many features in one round trip."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn

from hotrow._arguments import Handle
from hotrow.client import Client
from hotrow.errors import InvalidArgument
from hotrow.initializers import Initializer, Normal, Uniform
from hotrow.torch._lookup import look_up, uncompiled
from hotrow.torch.embedding import EmbeddingBag

# Ids, offsets and weights, as EmbeddingBag takes them.
_Arguments = tuple[Any, ...]


@dataclass(frozen=True)
class EmbeddingBagConfig:
    """A table, and the features that share it: by default one, of the table's name."""

    name: str
    embedding_dim: int
    feature_names: Sequence[str] = ()
    pooling: Literal["sum", "mean", "max"] = "sum"
    padding_idx: int | None = None
    initializer: Initializer = Normal(0, 1)
    seed: int = 0


@dataclass(frozen=True, eq=False)
class PooledEmbeddings:
    """The rows of all features, side by side. It has the methods of TorchRec's KeyedTensor."""

    _dims: dict[str, int]
    _values: Tensor

    def keys(self) -> list[str]:
        return list(self._dims)

    def values(self) -> Tensor:
        """One row for each sample."""
        return self._values

    def length_per_key(self) -> list[int]:
        return list(self._dims.values())

    def to_dict(self) -> dict[str, Tensor]:
        columns = self._values.split_with_sizes(self.length_per_key(), dim=1)
        return dict(zip(self._dims, columns, strict=True))

    def __getitem__(self, feature: str) -> Tensor:
        dim = self._dims[feature]
        return self._values.narrow(1, sum(self.length_per_key()[: self.keys().index(feature)]), dim)


class EmbeddingBagCollection(Handle, nn.Module):
    """Pools every feature with one message to each shard. `tables` may be TorchRec's configs.

    `embedding_bags` has a module for each table, to freeze it or give it an optimizer of its own.
    """

    def __init__(
        self, client: Client, tables: Iterable[EmbeddingBagConfig], is_weighted: bool = False
    ) -> None:
        """With `is_weighted`, the weights of a KeyedJaggedTensor count, as in TorchRec."""
        super().__init__()
        self.is_weighted = is_weighted
        self.embedding_bags = nn.ModuleDict()
        self._features: dict[str, EmbeddingBag] = {}
        for config in map(_own_config, tables):
            # A module's name can hold no dot, and hide none of its parent's methods.
            key = config.name.replace(".", "_")
            key += "_" * hasattr(nn.ModuleDict, key)
            if key in self.embedding_bags:
                raise InvalidArgument(f"table '{config.name}' is listed twice")
            self.embedding_bags[key] = bag = _bag_of(client, config)
            for feature in config.feature_names or [config.name]:
                if feature in self._features:
                    raise InvalidArgument(f"feature '{feature}' is listed twice")
                self._features[feature] = bag
        if not self._features:
            raise InvalidArgument("a collection needs a table")

    @uncompiled
    def forward(self, features: Any) -> PooledEmbeddings:
        """Takes a KeyedJaggedTensor, or a dict. Features that no table lists are ignored.

        A dict's value is one id for each sample, a matrix of them, or (ids, offsets[, weights])
        where the offsets include the last.
        """
        inputs = self._inputs(features)
        if missing := [name for name in self._features if name not in inputs]:
            raise InvalidArgument(f"feature '{missing[0]}' is not among {list(inputs)}")
        sizes = {name: _batch_size(name, inputs[name]) for name in self._features}
        if len(set(sizes.values())) > 1:
            raise InvalidArgument(f"the features have different numbers of samples: {sizes}")

        plans = [(bag, *bag._select(*inputs[name])) for name, bag in self._features.items()]
        if all(finish is None for *_, finish in plans):
            values = look_up([[(bag, selection) for bag, selection, _ in plans]])[0]
        else:
            rows = look_up([[(bag, selection)] for bag, selection, _ in plans])
            pooled = [f(r) if f else r for (*_, f), r in zip(plans, rows, strict=True)]
            values = torch.cat(pooled, dim=1)
        return PooledEmbeddings({n: bag.embedding_dim for n, bag in self._features.items()}, values)

    def _inputs(self, features: Any) -> dict[str, _Arguments]:
        if isinstance(features, Mapping):
            return {name: _bag_arguments(value) for name, value in features.items()}
        if not hasattr(features, "offset_per_key"):
            raise InvalidArgument(
                f"features must be a dict or a KeyedJaggedTensor, not {type(features).__name__}"
            )
        if getattr(features, "variable_stride_per_key", bool)():
            raise InvalidArgument("a KeyedJaggedTensor must have the same stride for every key")
        weights = features.weights_or_none() if self.is_weighted else None
        if self.is_weighted and weights is None:
            raise InvalidArgument("this collection is weighted, but the features have no weights")
        ids, offsets, samples = features.values(), features.offsets(), features.stride()
        spans = zip(features.keys(), pairwise(features.offset_per_key()), strict=True)
        return {
            name: (
                ids[start:end],
                offsets[number * samples : (number + 1) * samples + 1] - start,
                None if weights is None else weights[start:end],
            )
            for number, (name, (start, end)) in enumerate(spans)
        }


def _own_config(config: Any) -> EmbeddingBagConfig:
    if isinstance(config, EmbeddingBagConfig):
        if isinstance(config.feature_names, str):
            raise InvalidArgument(f"table '{config.name}': feature_names must be a list")
        return config
    if not hasattr(config, "get_weight_init_min"):
        raise InvalidArgument(f"a table must be an EmbeddingBagConfig, not {config!r}")
    if config.data_type.name != "FP32":
        raise InvalidArgument(f"table '{config.name}' must be FP32, not {config.data_type.name}")
    return EmbeddingBagConfig(
        config.name,
        config.embedding_dim,
        config.feature_names,
        config.pooling.name.lower(),
        initializer=Uniform(config.get_weight_init_min(), config.get_weight_init_max()),
    )


def _bag_of(client: Client, config: EmbeddingBagConfig) -> EmbeddingBag:
    return EmbeddingBag(
        client,
        config.name,
        config.embedding_dim,
        mode=config.pooling,
        include_last_offset=True,
        padding_idx=config.padding_idx,
        initializer=config.initializer,
        seed=config.seed,
    )


def _bag_arguments(value: Any) -> _Arguments:
    if isinstance(value, Tensor):
        return (value[:, None] if value.dim() == 1 else value,)
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _batch_size(feature: str, arguments: _Arguments) -> int:
    given = [each for each in arguments if each is not None]
    if not 1 <= len(arguments) <= 3 or not all(isinstance(t, Tensor) and t.dim() for t in given):
        raise InvalidArgument(f"feature '{feature}' must be ids, or (ids, offsets[, weights])")
    has_offsets = len(arguments) > 1 and arguments[1] is not None
    return len(arguments[1]) - 1 if has_offsets else len(arguments[0])
