"""Copies a model into modules that use only PyTorch's own operators, for export and serving."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from hotrow.errors import InvalidArgument
from hotrow.torch._collection import Collection, TableModules
from hotrow.torch._contents import Records
from hotrow.torch._fsdp import has_distributed_parts
from hotrow.torch._inputs import (
    Bags,
    as_jagged,
    asserted_offsets,
    bags_by_feature,
    bags_of_call,
    checked_integers,
)
from hotrow.torch._pooling import is_in_a_bag, pool
from hotrow.torch._table_module import TableModule, table_modules
from hotrow.torch._wrappers import has_hooks, unwrapped
from hotrow.torch.collection import EmbeddingBagCollection, PooledEmbeddings, inverse_of
from hotrow.torch.embedding import Embedding, EmbeddingBag
from hotrow.torch.sequences import EmbeddingCollection, JaggedRows


class _Table(nn.Module):
    """A table's rows by sorted id. Each buffer ends with an entry for the ids that it lacks."""

    ids: Tensor
    rows: Tensor

    def __init__(self, module: TableModule) -> None:
        super().__init__()
        module._client._half_loaded.require_none()
        module._gradient.job.wait_for_step()
        ids, rows = Records.scanned(module.table.scan(), module.embedding_dim).tensors()
        device = module.trainable.device
        spare_id = ids.new_full((1,), torch.iinfo(torch.int64).max)
        self.register_buffer("ids", torch.cat([ids, spare_id]).to(device))
        self.register_buffer("rows", nn.functional.pad(rows, (0, 0, 0, 1)).to(device))

    def forward(self, ids: Tensor) -> Tensor:
        keys = ids.long().reshape(-1).contiguous()
        places = torch.searchsorted(self.ids, keys)
        places = places.where(self.ids[places] == keys, self.ids.shape[0] - 1)
        return nn.functional.embedding(places.view(ids.shape), self.rows)


class _Frozen(nn.Module):
    # This has no values. Its dtype is that of the outputs, and follows the module's.
    output_type: Tensor

    def __init__(self, module: Any, table: _Table) -> None:
        super().__init__()
        self.table = table
        self.embedding_dim = module.embedding_dim
        self.num_embeddings = module.num_embeddings
        self.padding_idx = module.padding_idx
        self._title = module._title
        self._follows_autocast = module._chosen_dtype is None
        empty = table.rows.new_empty(0, dtype=module._output_dtype())
        self.register_buffer("output_type", empty, persistent=False)

    def _as_output(self, rows: Tensor) -> Tensor:
        if self._follows_autocast and torch.is_autocast_enabled(rows.device.type):
            return rows.to(torch.get_autocast_dtype(rows.device.type))
        return rows.to(self.output_type.dtype)


class FrozenEmbedding(_Frozen):
    def forward(self, input: Tensor) -> Tensor:
        if checked_integers(input, self._title).is_nested:
            jagged = as_jagged(input)
            return torch.nested.nested_tensor_from_jagged(self(jagged.values()), jagged.offsets())
        return self._as_output(self.table(input))


class FrozenEmbeddingBag(_Frozen):
    def __init__(self, module: Any, table: _Table) -> None:
        super().__init__(module, table)
        self.mode = module.mode
        self.include_last_offset = module.include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        return self.pooled(bags_of_call(self, input, offsets, per_sample_weights))

    def pooled(self, bags: Bags) -> Tensor:
        ids, offsets = bags.ids, asserted_offsets(bags.offsets, bags.ids.shape[0]).long()
        is_wanted = is_in_a_bag(ids, offsets, self.padding_idx)
        rows = self.table(ids).float().where(is_wanted[:, None], 0)
        return self._as_output(pool(self.mode, rows, is_wanted, offsets, bags.weights))


class _FrozenCollection(nn.Module):
    def __init__(self, collection: Any, tables: TableModules) -> None:
        super().__init__()
        self._configs: list[Any] = collection._configs
        self._inputs = copy.deepcopy(collection._inputs)
        # These two name each output, and the module that gives it.
        self._names = list(collection._positions)
        names = {module: name for name, module in tables.items()}
        self._table_names = [names[module] for module in collection._features.modules]

    def _features(self, features: Any, is_weighted: bool) -> list[Bags]:
        return bags_by_feature(self._inputs.from_dict_or_keyed(features, is_weighted=is_weighted))


class FrozenEmbeddingBagCollection(_FrozenCollection):
    def __init__(self, collection: EmbeddingBagCollection, copies: Mapping[int, Any]) -> None:
        super().__init__(collection, collection.embedding_bags)
        self.embedding_bags = _copies_of(collection.embedding_bags, copies)
        self._is_weighted = collection.is_weighted()
        self._dims = collection._dims

    def embedding_bag_configs(self) -> list[Any]:
        return self._configs

    def is_weighted(self) -> bool:
        return self._is_weighted

    def forward(self, features: Any) -> PooledEmbeddings:
        inputs = zip(self._table_names, self._features(features, self._is_weighted), strict=True)
        pooled = [self.embedding_bags[table].pooled(bags) for table, bags in inputs]
        if (inverse := inverse_of(features)) is not None:
            keys, bags = inverse
            sources = zip(pooled, self._inputs.sources_among(keys), strict=True)
            pooled = [rows.index_select(0, bags[source]) for rows, source in sources]
        return PooledEmbeddings(self._dims, torch.cat(pooled, dim=1))


class FrozenEmbeddingCollection(_FrozenCollection):
    def __init__(self, collection: EmbeddingCollection, copies: Mapping[int, Any]) -> None:
        super().__init__(collection, collection.embeddings)
        self.embeddings = _copies_of(collection.embeddings, copies)
        self._need_indices = collection.need_indices()

    def embedding_configs(self) -> list[Any]:
        return self._configs

    def forward(self, features: Any) -> dict[str, JaggedRows]:
        inputs = zip(self._names, self._table_names, self._features(features, False), strict=True)
        return {
            name: JaggedRows(
                self.embeddings[table](ids), offsets, ids=ids if self._need_indices else None
            )
            for name, table, (ids, offsets, _) in inputs
        }


def _copies_of(tables: TableModules, copies: Mapping[int, Any]) -> TableModules:
    return TableModules({name: copies[id(module)] for name, module in tables.items()})


_FROZEN_KINDS: dict[type, Any] = {
    Embedding: FrozenEmbedding,
    EmbeddingBag: FrozenEmbeddingBag,
    EmbeddingBagCollection: FrozenEmbeddingBagCollection,
    EmbeddingCollection: FrozenEmbeddingCollection,
}


def frozen(model: nn.Module) -> nn.Module:
    """Returns a copy of the model, with its tables' rows, that gives what it does after eval().

    The copy uses only PyTorch's operators, so what torch.export makes of it runs without hotrow.
    The model and its tables are not changed, and one rank can call it alone.

    Each table must fit on the model's device as floats. A subclass of one of hotrow's modules, one
    with hooks, and a model under FSDP2 are refused.
    """
    model = unwrapped(model)
    if has_distributed_parts(model):
        raise InvalidArgument("load a sharded model's checkpoint into a whole one, and freeze that")
    for path, module in model.named_modules():
        is_ours = isinstance(module, TableModule | Collection)
        if is_ours and (type(module) not in _FROZEN_KINDS or has_hooks(module)):
            raise InvalidArgument(
                f"'{path}' is a {type(module).__name__} with hooks or behaviour of its own, which "
                "its frozen copy would lack"
            )
    # deepcopy takes what it finds here for the copy of the object with that id.
    copies: dict[int, Any] = {}
    tables: dict[object, _Table] = {}
    for each in table_modules(model):
        if each._gradient not in tables:
            tables[each._gradient] = _Table(each)
        copies[id(each)] = _FROZEN_KINDS[type(each)](each, tables[each._gradient])
        copies[id(each._client)] = None  # The model may keep one.
    for module in model.modules():
        if isinstance(module, Collection):
            copies[id(module)] = _FROZEN_KINDS[type(module)](module, copies)
    plain: nn.Module = copy.deepcopy(model, copies)
    return plain.eval().requires_grad_(False)
