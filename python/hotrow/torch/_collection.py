"""What the two collections share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from torch import nn

from hotrow._arguments import Handle
from hotrow.errors import InvalidArgument
from hotrow.torch._features import Features
from hotrow.torch._inputs import Inputs


class TableModules(nn.ModuleDict):
    """Finds a module by its table's name too, where it could not be given that name."""

    def __getitem__(self, table: str) -> Any:
        return super().__getitem__(_module_name(table))

    def __contains__(self, table: str) -> bool:
        return super().__contains__(_module_name(table))


class Collection(Handle, nn.Module):
    """A module for each of several tables, which are all looked up in one call."""

    def _add_tables(self, configs: Sequence[Any], make: Callable[[Any], Any]) -> TableModules:
        if not configs:
            raise InvalidArgument("a collection needs a table")
        tables = TableModules()
        uses = Counter(feature for config in configs for feature in config.feature_names)
        # Each output's position, by a name that tells a feature's tables apart where it must.
        self._positions: dict[str, int] = {}
        modules: list[Any] = []
        looked_up = []
        for config in configs:
            key = _module_name(config.name)
            repeats_feature = len(set(config.feature_names)) < len(config.feature_names)
            if key in tables or repeats_feature:
                raise InvalidArgument(f"table '{config.name}', or a feature of it, is listed twice")
            tables[key] = module = make(config)
            for feature in config.feature_names:
                name = feature if uses[feature] == 1 else f"{feature}@{config.name}"
                self._positions[name] = len(modules)
                modules.append(module)
                looked_up.append(feature)
        self._features = Features(modules, [module._native_pooling for module in modules])
        self._inputs = Inputs(looked_up)
        return tables


def _module_name(table: str) -> str:
    """A module's name can hold no dot, and hide none of its parent's methods."""
    name = table.replace(".", "_")
    return name + "_" * hasattr(nn.ModuleDict, name)


def table_options(config: Any) -> dict[str, Any]:
    names = ("initializer", "seed", "policy", "num_embeddings")
    return {name: getattr(config, name) for name in names}
