"""The tables of a collection, in hotrow's terms or TorchRec's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from torch import nn

from hotrow.errors import InvalidArgument
from hotrow.initializers import Initializer, Normal, Uniform, Zeros
from hotrow.table import RowPolicy

_PRECISIONS: dict[str, Any] = {"FP32": "float32", "FP16": "float16", "BF16": "bfloat16"}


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
    # Every int64 is an id. This is kept for code that reads it, and for a negative padding_idx.
    num_embeddings: int | None = None


@dataclass(frozen=True)
class EmbeddingConfig:
    """A table whose rows are not pooled. The fields are EmbeddingBagConfig's."""

    name: str
    embedding_dim: int
    feature_names: Sequence[str] = ()
    initializer: Initializer = Normal(0, 1)
    seed: int = 0
    policy: RowPolicy = RowPolicy()
    num_embeddings: int | None = None


def own_config(kind: type[EmbeddingBagConfig | EmbeddingConfig], config: Any) -> Any:
    """Returns a config of that kind which lists its features, from one of ours or TorchRec's."""
    if isinstance(config, kind):
        if isinstance(config.feature_names, str):
            raise InvalidArgument(f"table '{config.name}': feature_names must be a list")
        return replace(config, feature_names=list(config.feature_names or [config.name]))
    is_pooled = kind is EmbeddingBagConfig
    if not hasattr(config, "init_fn") or hasattr(config, "pooling") != is_pooled:
        raise InvalidArgument(f"a table must be an {kind.__name__}, not {config!r}")
    if config.data_type.name not in _PRECISIONS:
        raise InvalidArgument(
            f"table '{config.name}' must be FP32, FP16 or BF16, not {config.data_type.name}"
        )
    return kind(
        config.name,
        config.embedding_dim,
        list(config.feature_names or [config.name]),
        **({"pooling": config.pooling.name.lower()} if is_pooled else {}),
        initializer=_initializer_for(config.name, config.init_fn),
        policy=RowPolicy(precision=_PRECISIONS[config.data_type.name]),
        num_embeddings=getattr(config, "num_embeddings", None),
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
        f"table '{table}': its init_fn cannot run on the shards; use hotrow's own config, which "
        "takes an initializer"
    )
