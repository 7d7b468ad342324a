"""How a checkpoint differs from the objects that it is to be loaded into."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from hotrow.errors import InvalidArgument
from hotrow.torch.optimizer import SparseOptimizer


class Loaded(dict[str, Any]):
    """What a checkpoint held besides the objects, and what of it did not fit them.

    The lists of tables have their names. The other lists have an object's name, or that of an entry
    in its state dict after it, as in "model.top.weight".
    """

    # These are only in the objects, and stay as they were.
    missing_tables: list[str]
    missing: list[str]
    # These are only in the checkpoint, and were not loaded.
    unexpected_tables: list[str]
    unexpected: list[str]
    # These are in both with different shapes, and stay as they were. So does an optimizer whose
    # parameters may have changed, because its state is matched to them only by position.
    mismatched_tables: list[str]
    mismatched: list[str]

    def summary(self) -> str:
        """Returns the lists that are not empty, as one line."""
        lists = {kind.replace("_", " "): names for kind, names in vars(self).items() if names}
        return "; ".join(f"{kind} {names}" for kind, names in lists.items())


class _Comparison:
    """Compares two mappings of names to shapes."""

    def __init__(self, ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> None:
        self.ours, self.theirs = ours, theirs
        self.missing = sorted(ours.keys() - theirs.keys())
        self.unexpected = sorted(theirs.keys() - ours.keys())
        self.mismatched = sorted(k for k in ours.keys() & theirs.keys() if ours[k] != theirs[k])
        self.different = sorted(self.missing + self.unexpected + self.mismatched)


class Differences:
    """The states are by the objects' names, and the tables are dims by theirs."""

    def __init__(
        self,
        objects: Mapping[str, Any],
        our_states: Mapping[str, Any],
        their_states: Mapping[str, Any],
        our_tables: Mapping[str, int],
        their_tables: Mapping[str, int],
    ) -> None:
        self._objects = objects
        self._saved_names = list(their_states)
        self._tables = _Comparison(our_tables, their_tables)
        self._entries = {
            name: _Comparison(_shapes(each, our_states[name]), _shapes(each, their_states[name]))
            for name, each in objects.items()
            if name in their_states
        }
        self.tables_left_out = {*self._tables.unexpected, *self._tables.mismatched}

    def require_fit(self, path: str) -> None:
        """Raises unless the checkpoint has all that the objects need. It may have more tables.

        The restore itself refuses a table of another dim.
        """
        if problem := self._first_problem(path):
            raise InvalidArgument(f"{problem}; load(strict=False) takes what does fit")

    def _first_problem(self, path: str) -> str | None:
        tables = self._tables
        for name in tables.missing:
            return f"the model in {path} has no table '{name}', only {list(tables.theirs)}"
        for name in self._objects:
            if (entries := self._entries.get(name)) is None:
                return f"{path} has no '{name}', only {self._saved_names}"
            for key in entries.different:
                ours, theirs = entries.ours.get(key, "none"), entries.theirs.get(key, "none")
                return f"'{name}' has {key}: {ours}, but {path} has {theirs}"
        return None

    def what_fits(self, name: str, state: Any) -> Any:
        """Returns the part of an object's saved state to load, or None if there is none."""
        if self._is_unmatched_optimizer(name):
            return None
        entries = self._entries[name]
        for key in entries.unexpected + entries.mismatched:
            del state[key]
        return state

    def _is_unmatched_optimizer(self, name: str) -> bool:
        target = self._objects[name]
        if not isinstance(target, torch.optim.Optimizer):
            return False
        if isinstance(target, SparseOptimizer):
            return bool(self._entries[name].different)  # Its state is in the tables.
        models = [k for k in self._entries if isinstance(self._objects[k], nn.Module)]
        return any(self._entries[each].different for each in [name, *models])

    def result(self, others: Mapping[str, Any]) -> Loaded:
        loaded = Loaded(others)
        loaded.missing_tables = self._tables.missing
        loaded.unexpected_tables = self._tables.unexpected
        loaded.mismatched_tables = self._tables.mismatched
        loaded.missing = [name for name in self._objects if name not in self._entries]
        loaded.unexpected, loaded.mismatched = [], []
        for name, entries in self._entries.items():
            if self._is_unmatched_optimizer(name):
                loaded.mismatched.append(name)
                continue
            loaded.missing += [f"{name}.{key}" for key in entries.missing]
            loaded.unexpected += [f"{name}.{key}" for key in entries.unexpected]
            loaded.mismatched += [f"{name}.{key}" for key in entries.mismatched]
        return loaded


def _shapes(target: Any, state: Any) -> dict[str, Any]:
    """Returns the shapes and sizes that load_state_dict would require to match."""
    if isinstance(target, torch.optim.Optimizer):
        return {"groups of sizes": [len(g["params"]) for g in state.get("param_groups", [])]}
    if not isinstance(target, nn.Module):
        return {}
    return {key: tuple(getattr(value, "shape", ())) for key, value in state.items()}
