"""A collection of tables, which pools many features in one round trip."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, Literal

import torch
from torch import Tensor, nn

from hotrow._arguments import Handle
from hotrow.client import Client
from hotrow.errors import InvalidArgument
from hotrow.initializers import Initializer, Normal, Uniform, Zeros
from hotrow.table import RowPolicy
from hotrow.torch._compile import uncompiled
from hotrow.torch._lookup import look_up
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
    policy: RowPolicy = RowPolicy()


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

    def __getitem__(self, feature: str) -> Tensor:
        dim = self._dims[feature]
        return self._values.narrow(1, self.offset_per_key()[self.keys().index(feature)], dim)


class EmbeddingBagCollection(Handle, nn.Module):
    """Pools every feature with one message to each shard. `tables` may be TorchRec's configs.

    `embedding_bags` has a module for each table, to freeze it or give it an optimizer of its own.
    """

    def __init__(
        self,
        client: Client,
        tables: Iterable[EmbeddingBagConfig],
        is_weighted: bool = False,
        device: torch.device | str | None = None,
    ) -> None:
        """With `is_weighted`, the weights of a KeyedJaggedTensor count, as in TorchRec."""
        super().__init__()
        self._is_weighted = is_weighted
        self._configs = [_own_config(table) for table in tables]
        if not self._configs:
            raise InvalidArgument("a collection needs a table")
        self.embedding_bags = nn.ModuleDict()
        # The feature and table of each output, whose name tells them apart where it must.
        self._outputs: dict[str, tuple[str, EmbeddingBag]] = {}
        uses = Counter(feature for config in self._configs for feature in config.feature_names)
        for config in self._configs:
            # A module's name can hold no dot, and hide none of its parent's methods.
            key = config.name.replace(".", "_")
            key += "_" * hasattr(nn.ModuleDict, key)
            repeats_feature = len(set(config.feature_names)) < len(config.feature_names)
            if key in self.embedding_bags or repeats_feature:
                raise InvalidArgument(f"table '{config.name}', or a feature of it, is listed twice")
            self.embedding_bags[key] = bag = _bag_of(client, config, device)
            for feature in config.feature_names:
                name = feature if uses[feature] == 1 else f"{feature}@{config.name}"
                self._outputs[name] = feature, bag

    def embedding_bag_configs(self) -> list[EmbeddingBagConfig]:
        return self._configs

    def is_weighted(self) -> bool:
        return self._is_weighted

    @uncompiled
    def forward(self, features: Any) -> PooledEmbeddings:
        """Takes a KeyedJaggedTensor, or a dict. Features that no table lists are ignored.

        A dict's value is one id for each sample, a matrix of them, or (ids, offsets[, weights])
        where the offsets include the last.
        """
        inputs = self._inputs(features)
        used = [feature for feature, _ in self._outputs.values()]
        if missing := [feature for feature in used if feature not in inputs]:
            raise InvalidArgument(f"feature '{missing[0]}' is not among {list(inputs)}")
        sizes = {feature: _batch_size(feature, inputs[feature]) for feature in used}
        if len(set(sizes.values())) > 1:
            raise InvalidArgument(f"the features have different numbers of samples: {sizes}")

        is_jagged = not isinstance(features, Mapping)
        plans = [
            (bag, *bag._select(*inputs[feature], uses_every_id=is_jagged))
            for feature, bag in self._outputs.values()
        ]
        if all(finish is None for *_, finish in plans):
            values = look_up([[(bag, selection) for bag, selection, _ in plans]])[0]
        else:
            rows = look_up([[(bag, selection)] for bag, selection, _ in plans])
            pooled = [f(r) if f else r for (*_, f), r in zip(plans, rows, strict=True)]
            values = torch.cat(pooled, dim=1)
        dims = {name: bag.embedding_dim for name, (_, bag) in self._outputs.items()}
        return PooledEmbeddings(dims, values)

    def _inputs(self, features: Any) -> dict[str, _Arguments]:
        if isinstance(features, Mapping):
            return {name: _bag_arguments(value) for name, value in features.items()}
        if not hasattr(features, "offset_per_key"):
            raise InvalidArgument(
                f"features must be a dict or a KeyedJaggedTensor, not {type(features).__name__}"
            )
        if getattr(features, "variable_stride_per_key", bool)():
            raise InvalidArgument("a KeyedJaggedTensor must have the same stride for every key")
        weights = features.weights_or_none() if self._is_weighted else None
        if self._is_weighted and weights is None:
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
        return replace(config, feature_names=list(config.feature_names or [config.name]))
    if not hasattr(config, "init_fn") or not hasattr(config, "pooling"):
        raise InvalidArgument(f"a table must be an EmbeddingBagConfig, not {config!r}")
    if config.data_type.name != "FP32":
        raise InvalidArgument(f"table '{config.name}' must be FP32, not {config.data_type.name}")
    return EmbeddingBagConfig(
        config.name,
        config.embedding_dim,
        config.feature_names or [config.name],
        config.pooling.name.lower(),
        initializer=_initializer_for(config.name, config.init_fn),
    )


def _initializer_for(table: str, init_fn: Any) -> Initializer:
    """Translates a function of torch.nn.init, or a functools.partial of one with keywords."""
    function, given = getattr(init_fn, "func", init_fn), getattr(init_fn, "keywords", {})
    if function is nn.init.uniform_:
        return Uniform(given.get("a", 0), given.get("b", 1))
    if function is nn.init.normal_:
        return Normal(given.get("mean", 0), given.get("std", 1))
    if function is nn.init.zeros_:
        return Zeros()
    raise InvalidArgument(
        f"table '{table}': its init_fn cannot run on the shards; use hotrow's EmbeddingBagConfig"
    )


def _bag_of(
    client: Client, config: EmbeddingBagConfig, device: torch.device | str | None
) -> EmbeddingBag:
    return EmbeddingBag(
        client,
        config.name,
        config.embedding_dim,
        mode=config.pooling,
        include_last_offset=True,
        padding_idx=config.padding_idx,
        initializer=config.initializer,
        seed=config.seed,
        policy=config.policy,
        device=device,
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
