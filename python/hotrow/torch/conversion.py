"""Swaps a model's embeddings, PyTorch's or TorchRec's, for hotrow's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from hotrow.client import Client
from hotrow.errors import InvalidArgument
from hotrow.table import RowPolicy
from hotrow.torch._fsdp import is_distributed
from hotrow.torch._gradients import ClientGradients
from hotrow.torch._wrappers import has_hooks
from hotrow.torch.collection import EmbeddingBagCollection
from hotrow.torch.configs import EmbeddingBagConfig, EmbeddingConfig, own_config
from hotrow.torch.embedding import Embedding, EmbeddingBag
from hotrow.torch.sequences import EmbeddingCollection

_PRECISIONS: dict[torch.dtype, Any] = {torch.float16: "float16", torch.bfloat16: "bfloat16"}
_KINDS = {
    "torch.nn.modules.sparse.Embedding",
    "torch.nn.modules.sparse.EmbeddingBag",
    "torchrec.modules.embedding_modules.EmbeddingBagCollection",
    "torchrec.modules.embedding_modules.EmbeddingCollection",
    "torchrec.modules.fused_embedding_modules.FusedEmbeddingBagCollection",
    "torchrec.modules.fused_embedding_modules.FusedEmbeddingCollection",
}


@dataclass(frozen=True)
class _Target:
    """What convert was told about the new tables."""

    client: Client
    prefix: str
    policy: RowPolicy | None


@dataclass(frozen=True)
class _Swap:
    """How to replace one module."""

    # Its tables' weights, by the tables' names.
    weights: dict[str, Tensor]
    # It returns the new module, and that of each table.
    make: Callable[[], tuple[nn.Module, list[Any]]]


def convert(
    client: Client, model: nn.Module, *, prefix: str = "", policy: RowPolicy | None = None
) -> nn.Module:
    """Replaces the embeddings within `model`, and copies their weights. Every worker calls it.

    Those are nn.Embedding, nn.EmbeddingBag and TorchRec's unsharded collections. Call it before
    making optimizers or wrapping the model. It returns the model, or its replacement if it is one
    of them. A model that cannot be converted is refused before anything changes.

    A table is named by `prefix`, and then TorchRec's name for it or the module's path. A `policy`
    applies to every table, and then its precision counts and not that of the weights.

    It refuses a subclass, a module or weight with hooks, and a weight that is tied to a dense
    layer. A table on the meta device starts from its initializer, and TorchRec's init_fn must be
    uniform_, normal_ or zeros_. FP16 and BF16 give 16-bit rows. A fused optimizer's state is not
    copied.
    """
    target = _Target(client, prefix, policy)
    names: dict[Tensor, str] = {}
    swaps: dict[nn.Module, _Swap] = {}
    places: list[tuple[str, nn.Module]] = []
    for path, module in model.named_modules(remove_duplicate=False):
        if any(not outer or path.startswith(f"{outer}.") for outer, _ in places):
            continue
        place = path or "embedding"
        if swap := swaps.get(module) or _plan(target, place, module, names):
            swaps[module] = swap
            places.append((path, module))
    if not swaps:
        raise InvalidArgument("the model has no embedding of PyTorch's or TorchRec's to convert")
    _require_unshared(model, swaps, names)
    for weights, name in names.items():
        if policy and 0 < policy.max_rows < len(weights) and not weights.is_meta:
            raise InvalidArgument(
                f"table '{name}' has {len(weights)} rows, and the policy's max_rows is "
                f"{policy.max_rows}. Raise that, or start afresh from weights on the meta device"
            )
    if taken := ClientGradients.of(client).names_in_use() & set(names.values()):
        raise InvalidArgument(
            f"another module has table '{min(taken)}', whose rows this would replace; give "
            "convert a prefix"
        )

    replacements = {}
    loaded = set()
    for module, swap in swaps.items():
        replacement, tables = swap.make()
        for table, (name, weights) in zip(tables, swap.weights.items(), strict=True):
            if not weights.is_meta and name not in loaded:
                table._replace_rows(weights.detach())
                loaded.add(name)
            table.requires_grad_(weights.requires_grad)
        replacements[module] = replacement.train(module.training)
    for path, module in places:
        if not path:
            return replacements[module]
        parent, _, child = path.rpartition(".")
        setattr(model.get_submodule(parent), child, replacements[module])
    return model


def _plan(target: _Target, path: str, module: nn.Module, names: dict[Tensor, str]) -> _Swap | None:
    """`names` has the table of each weight that was seen, so that tied weights share one."""
    is_single = isinstance(module, nn.Embedding | nn.EmbeddingBag)
    lists_configs = any(
        hasattr(module, each) for each in ("embedding_bag_configs", "embedding_configs")
    )
    is_torchrecs = any(each.__module__.startswith("torchrec.") for each in type(module).__mro__)
    if not is_single and not (is_torchrecs and lists_configs):
        return None
    kind = f"{type(module).__module__}.{type(module).__name__}"
    if kind not in _KINDS or has_hooks(module):
        raise InvalidArgument(
            f"'{path}' is a {type(module).__name__} with hooks or behaviour of its own, which its "
            "replacement would lack. Convert the model before it is sharded, wrapped or hooked"
        )
    return (_plan_single if is_single else _plan_collection)(target, path, module, names)


def _plan_single(target: _Target, path: str, module: Any, names: dict[Tensor, str]) -> _Swap:
    weights = module.weight
    if module.max_norm is not None or module.scale_grad_by_freq or weights.dtype == torch.float64:
        raise InvalidArgument(f"'{path}': hotrow has no max_norm, scale_grad_by_freq or float64")
    name = names.setdefault(weights, target.prefix + path)
    options = {
        "padding_idx": module.padding_idx,
        "num_embeddings": module.num_embeddings,
        "policy": target.policy or RowPolicy(precision=_PRECISIONS.get(weights.dtype, "float32")),
        "device": _device_for(weights),
    }
    kind: Any = Embedding
    if isinstance(module, nn.EmbeddingBag):
        kind = EmbeddingBag
        options |= {"mode": module.mode, "include_last_offset": module.include_last_offset}

    def make() -> tuple[nn.Module, list[Any]]:
        replacement = kind(target.client, name, module.embedding_dim, **options).to(weights.dtype)
        return replacement, [replacement]

    return _Swap({name: weights}, make)


def _plan_collection(target: _Target, path: str, module: Any, names: dict[Tensor, str]) -> _Swap:
    is_pooled = hasattr(module, "embedding_bags")
    tables = module.embedding_bags if is_pooled else module.embeddings
    theirs = module.embedding_bag_configs() if is_pooled else module.embedding_configs()
    kind = EmbeddingBagConfig if is_pooled else EmbeddingConfig
    groups = [
        group for group, _ in groupby((getattr(c, "pooling", 0), c.data_type) for c in theirs)
    ]
    if is_pooled and "Fused" in type(module).__name__ and len(set(groups)) != len(groups):
        raise InvalidArgument(
            f"'{path}' gives its columns grouped by pooling and type, and not in the order of its "
            "keys. List its tables so that those that are alike come together"
        )
    weights, configs = {}, []
    for config in theirs:
        name, own = target.prefix + config.name, tables[config.name].weight
        if names.setdefault(own, name) != name:
            raise InvalidArgument(f"'{path}': table '{config.name}' is tied to one of another name")
        weights[name] = own
        try:
            converted = own_config(kind, config)
        except InvalidArgument:
            if own.is_meta:
                raise
            # Its init_fn has run already, so only ids beyond its size need an initializer.
            converted = own_config(kind, replace(config, init_fn=None))
        configs.append(replace(converted, name=name, policy=target.policy or converted.policy))
    device = _device_for(next(iter(weights.values())))

    def make() -> tuple[nn.Module, list[Any]]:
        if is_pooled:
            bags = EmbeddingBagCollection(target.client, configs, module.is_weighted(), device)
            return bags, [bags.embedding_bags[name] for name in weights]
        rows = EmbeddingCollection(target.client, configs, device, module.need_indices())
        return rows, [rows.embeddings[name] for name in weights]

    return _Swap(weights, make)


def _device_for(weights: Tensor) -> torch.device | None:
    return None if weights.is_meta else weights.device


def _require_unshared(
    model: nn.Module, swaps: dict[nn.Module, _Swap], names: dict[Tensor, str]
) -> None:
    if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise InvalidArgument(
            f"two different tables are named '{repeated[0]}', and would become one. Rename one"
        )
    replaced = {part for module in swaps for part in module.modules()}
    for path, module in model.named_modules():
        for name, weights in module.named_parameters(path, recurse=False):
            if weights in names and module not in replaced:
                raise InvalidArgument(
                    f"'{name}' is tied to table '{names[weights]}', whose rows would leave "
                    "PyTorch. Compute that layer from a lookup of the ids that it scores"
                )
    for weights, name in names.items():
        if weights._backward_hooks or weights._post_accumulate_grad_hooks:
            raise InvalidArgument(f"table '{name}': its weight has hooks, which would be lost")
        if is_distributed(weights):
            raise InvalidArgument(f"table '{name}' is sharded. Convert the model before that")
        if not weights.is_meta and not weights.isfinite().all():
            raise InvalidArgument(f"table '{name}': its weights hold NaN or Inf")
