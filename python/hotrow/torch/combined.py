"""One optimizer object for dense and sparse together."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer

from hotrow.errors import InvalidArgument


class CombinedOptimizer(Optimizer):
    """Steps several optimizers as one, for trainers that take only one.

    Its groups are theirs, in order, so a scheduler or GradScaler that is given it acts on them all.
    """

    def __init__(self, *optimizers: Optimizer) -> None:
        if not optimizers or not all(isinstance(each, Optimizer) for each in optimizers):
            raise InvalidArgument("a CombinedOptimizer takes optimizers, such as (dense, sparse)")
        self.optimizers = optimizers
        parameters = [each for group in self.param_groups for each in group["params"]]
        if len(set(parameters)) != len(parameters):
            raise InvalidArgument("a parameter is in two of the optimizers, and would step twice")
        # Unlike __init__, this leaves the groups alone.
        self.__setstate__({"defaults": {"lr": self.param_groups[0]["lr"]}})

    @property
    def param_groups(self) -> list[dict[str, Any]]:  # type: ignore[override]
        return [group for each in self.optimizers for group in each.param_groups]

    @property
    def state(self) -> dict[Any, Any]:  # type: ignore[override]
        return {
            key: value for each in self.optimizers for key, value in each.state.items() if value
        }

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "optimizers": self.optimizers}

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        raise InvalidArgument("add the group to one of a CombinedOptimizer's `optimizers`")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        for optimizer in self.optimizers:
            optimizer.step()
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        for optimizer in self.optimizers:
            optimizer.zero_grad(set_to_none)

    def state_dict(self) -> dict[str, Any]:
        """It has the form of any optimizer's, with the parameters numbered across all of them."""
        state, groups = {}, []
        numbers = itertools.count()
        for own in (each.state_dict() for each in self.optimizers):
            new = {old: next(numbers) for group in own["param_groups"] for old in group["params"]}
            state.update({new[old]: entry for old, entry in own["state"].items()})
            groups += [
                {**g, "params": [new[old] for old in g["params"]]} for g in own["param_groups"]
            ]
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state, saved = state_dict["state"], state_dict["param_groups"]
        theirs, ours = ([len(g["params"]) for g in each] for each in (saved, self.param_groups))
        if theirs != ours:
            raise InvalidArgument(f"the state dict has groups of sizes {theirs}, and not {ours}")
        upcoming = iter(saved)
        for optimizer in self.optimizers:
            groups = list(itertools.islice(upcoming, len(optimizer.param_groups)))
            own = {key: state[key] for group in groups for key in group["params"] if key in state}
            optimizer.load_state_dict({"state": own, "param_groups": groups})
