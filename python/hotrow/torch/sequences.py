"""A collection of tables, which gives many features a row for each id in one round trip."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from operator import mul, sub
from typing import Any

import torch
from torch import Tensor

from hotrow.client import Client
from hotrow.errors import InvalidArgument
from hotrow.torch._collection import Collection, table_options
from hotrow.torch._compile import uncompiled
from hotrow.torch._inputs import Bags, apart
from hotrow.torch._operators import look_up
from hotrow.torch._selection import IdLists
from hotrow.torch.configs import EmbeddingConfig, own_config
from hotrow.torch.embedding import Embedding


@dataclass(frozen=True, eq=False)
class JaggedRows:
    """A row for each of one feature's ids. It reads like TorchRec's JaggedTensor."""

    _values: Tensor
    _offsets: Tensor
    _ids: Tensor | None = None

    def values(self) -> Tensor:
        return self._values

    def offsets(self) -> Tensor:
        """Sample s has the rows from offsets[s] up to offsets[s + 1]."""
        return self._offsets

    def lengths(self) -> Tensor:
        return self._offsets.diff()

    def weights_or_none(self) -> Tensor | None:
        """Returns the ids if the collection has need_indices, as TorchRec does."""
        return self._ids

    def weights(self) -> Tensor:
        if self._ids is None:
            raise InvalidArgument("the ids are kept only by a collection with need_indices=True")
        return self._ids

    def to_dense(self) -> list[Tensor]:
        lengths = self.lengths().tolist()
        return list(self._values[: sum(lengths)].split_with_sizes(lengths))

    def to_nested(self) -> Tensor:
        return torch.nested.nested_tensor_from_jagged(self._values, self._offsets)

    def to_padded_dense(
        self, desired_length: int | None = None, padding_value: float = 0.0
    ) -> Tensor:
        """Returns [samples, desired_length, dim]. Longer samples keep their first rows."""
        if desired_length is None:
            desired_length = max(self.lengths().tolist(), default=0)
        steps = torch.arange(desired_length, device=self._values.device)
        places = (self._offsets[:-1, None] + steps + 1) * (steps < self.lengths()[:, None])
        padded = torch.nn.functional.pad(self._values, (0, 0, 1, 0), value=padding_value)
        return torch.nn.functional.embedding(places, padded, padding_idx=0)


class JaggedEmbeddings(Mapping[str, JaggedRows]):
    """Each feature's rows, by its name. They are views of one tensor, made when first asked for."""

    def __init__(self, collection: EmbeddingCollection, lists: IdLists, values: Tensor) -> None:
        self._positions = collection._positions
        self._dims = collection._features.dims
        self._has_ids = collection._need_indices
        self._lists = lists
        self._values = values
        self._parts: tuple[list[Bags], tuple[Tensor, ...]] | None = None

    def __len__(self) -> int:
        return len(self._positions)

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __getitem__(self, name: str) -> JaggedRows:
        position = self._positions[name]
        if self._parts is None:
            # With one split for all, their gradients are joined in one operation too.
            sizes = _sizes(self._lists, self._dims)
            self._parts = apart(self._lists), tuple(self._values.split_with_sizes(sizes))
        inputs, parts = self._parts
        ids, offsets, _ = inputs[self._lists.sources[position]]
        rows = parts[position].view(-1, self._dims[position])
        return JaggedRows(rows, offsets, ids if self._has_ids else None)


def _sizes(lists: IdLists, dims: list[int]) -> list[int]:
    counts = list(map(sub, lists.bounds[1:], lists.bounds[:-1]))
    return list(map(mul, map(counts.__getitem__, lists.sources), dims))


class EmbeddingCollection(Collection):
    """Looks up every feature with one message to each shard. `tables` may be TorchRec's configs.

    `embeddings` has a module for each table, to freeze it or give it an optimizer of its own.
    """

    def __init__(
        self,
        client: Client,
        tables: Iterable[EmbeddingConfig],
        device: torch.device | str | None = None,
        need_indices: bool = False,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self._need_indices = need_indices
        self._configs = [own_config(EmbeddingConfig, table) for table in tables]

        def make(config: EmbeddingConfig) -> Embedding:
            options = {"device": device, "dtype": dtype, **table_options(config)}
            return Embedding(client, config.name, config.embedding_dim, **options)

        self.embeddings = self._add_tables(self._configs, make)

    def embedding_configs(self) -> list[EmbeddingConfig]:
        return self._configs

    def embedding_dim(self) -> int:
        if len(set(self._features.dims)) != 1:
            raise InvalidArgument("the tables of this collection have different dims")
        return self._features.dims[0]

    def need_indices(self) -> bool:
        return self._need_indices

    def forward(self, features: Any) -> JaggedEmbeddings:
        """Takes what EmbeddingBagCollection does. Features may differ in their samples."""
        own, lists = self._features, self._lists(features)
        dtype = own.modules[0]._output_dtype(lists.ids.device)
        unpooled = IdLists(lists.ids, lists.bounds, lists.sources)
        values = look_up(own, unpooled, [sum(_sizes(lists, own.dims))], dtype, False)
        return JaggedEmbeddings(self, lists, values)

    @uncompiled
    def prefetch(self, features: Any) -> None:
        """Hands over the features of a later call, so that routing them overlaps this step."""
        lists = self._lists(features)
        shape = [sum(_sizes(lists, self._features.dims))]
        self._features.prefetch(IdLists(lists.ids, lists.bounds, lists.sources), shape, False)

    def _lists(self, features: Any) -> IdLists:
        if isinstance(features, Mapping):
            return self._inputs.from_dict(features)
        lists = self._inputs.from_keyed(features, is_weighted=False)
        return lists._replace(bounds=features.offset_per_key())
