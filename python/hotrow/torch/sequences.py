"""A collection of tables, which gives many features a row for each id in one round trip."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from operator import add, mul, sub
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hotrow.client import Client
from hotrow.errors import InvalidArgument
from hotrow.torch._collection import Collection, table_options
from hotrow.torch._compile import uncompiled
from hotrow.torch._inputs import asserted_offsets, by_feature, first_bags
from hotrow.torch._operators import checked_offsets, look_up
from hotrow.torch._selection import IdLists
from hotrow.torch.configs import EmbeddingConfig, own_config
from hotrow.torch.embedding import Embedding


class JaggedRows(NamedTuple):
    """A row for each of one feature's ids. It reads like TorchRec's JaggedTensor.

    Its fields are parts of what all the features share, so use its methods.
    """

    rows: Tensor
    all_offsets: Tensor
    first_sample: int = 0
    end_sample: int | None = None
    first_offset: int = 0
    ids: Tensor | None = None

    def values(self) -> Tensor:
        return self.rows

    def offsets(self) -> Tensor:
        """Sample s has the rows from offsets[s] up to offsets[s + 1]."""
        end = None if self.end_sample is None else self.end_sample + 1
        offsets = self.all_offsets[self.first_sample : end] - self.first_offset
        # An exported graph must not need hotrow's operators.
        if not offsets.is_cpu or torch.compiler.is_compiling():
            return asserted_offsets(offsets, self.rows.shape[0])
        checked: Tensor = checked_offsets(offsets, self.rows.shape[0], "a feature")
        return checked.to(offsets.dtype)

    def lengths(self) -> Tensor:
        return self.offsets().diff()

    def weights_or_none(self) -> Tensor | None:
        """Returns the ids if the collection has need_indices, as TorchRec does."""
        return self.ids

    def weights(self) -> Tensor:
        if self.ids is None:
            raise InvalidArgument("the ids are kept only by a collection with need_indices=True")
        return self.ids

    def to_dense(self) -> list[Tensor]:
        lengths = self.lengths().tolist()
        return list(self.rows[: sum(lengths)].split_with_sizes(lengths))

    def to_nested(self) -> Tensor:
        return torch.nested.nested_tensor_from_jagged(self.rows, self.offsets())

    def to_padded_dense(
        self, desired_length: int | None = None, padding_value: float = 0.0
    ) -> Tensor:
        """Returns [samples, desired_length, dim]. Longer samples keep their first rows."""
        offsets = self.offsets()
        lengths = offsets.diff()
        if desired_length is None:
            desired_length = max(lengths.tolist(), default=0)
        steps = torch.arange(desired_length, device=self.rows.device)
        places = (offsets[:-1, None] + steps + 1) * (steps < lengths[:, None])
        padded = torch.nn.functional.pad(self.rows, (0, 0, 1, 0), value=padding_value)
        return torch.nn.functional.embedding(places, padded, padding_idx=0)


def _id_counts(lists: IdLists) -> list[int]:
    return list(map(sub, lists.bounds[1:], lists.bounds[:-1]))


def _sizes(lists: IdLists, dims: list[int]) -> list[int]:
    return list(map(mul, by_feature(lists, _id_counts(lists)), dims))


def _split(values: Tensor, lists: IdLists, dims: list[int], keeps_ids: bool) -> list[JaggedRows]:
    """Cuts out each feature's rows. It launches nothing, and runs no Python code for each."""
    count, firsts = len(dims), first_bags(lists)
    offsets, ids = lists.offsets, lists.ids[: lists.bounds[-1]]
    if offsets is None:
        offsets = torch.arange(ids.shape[0] + 1, device=ids.device)
    # With one split for all, their gradients are joined in one operation too.
    parts = values.split_with_sizes(_sizes(lists, dims))
    fields = zip(
        map(Tensor.view, parts, [-1] * count, dims),
        [offsets] * count,
        by_feature(lists, firsts),
        by_feature(lists, list(map(add, firsts[:-1], lists.bag_counts))),
        by_feature(lists, lists.bounds) if lists.are_joined else [0] * count,
        by_feature(lists, ids.split_with_sizes(_id_counts(lists))) if keeps_ids else [None] * count,
        strict=True,
    )
    if torch.compiler.is_compiling():
        return [JaggedRows(*each) for each in fields]
    return list(map(tuple.__new__, [JaggedRows] * count, fields))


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

    def forward(self, features: Any) -> dict[str, JaggedRows]:
        """Takes what EmbeddingBagCollection does. Features may differ in their samples."""
        own, lists = self._features, self._lists(features)
        dtype = own.modules[0]._output_dtype(lists.ids.device)
        unpooled = IdLists(lists.ids, lists.bounds, lists.sources)
        values = look_up(own, unpooled, [sum(_sizes(lists, own.dims))], dtype, False)
        parts = _split(values, lists, own.dims, self._need_indices)
        return dict(zip(self._positions, parts, strict=True))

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
