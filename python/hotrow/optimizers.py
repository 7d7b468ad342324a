"""Optimizers for tables and variables. docs/optimizers.md has their formulas.

Defaults are PyTorch's, and options turn them into Keras's. Updates are lazy: a row that is absent
from a push keeps its weights and its state, and does not decay.
"""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class WeightDecay:
    """Adds rate * w to the gradient, as a plain number does. If decoupled, it acts as in AdamW."""

    rate: float = 0
    decoupled: bool = False


@dataclass(frozen=True)
class SGD:
    lr: float = 1e-3
    momentum: float = 0
    nesterov: bool = False
    lr_in_momentum: bool = False
    weight_decay: float | WeightDecay = 0


@dataclass(frozen=True)
class Adagrad:
    lr: float = 1e-2
    eps: float = 1e-10
    initial_accumulator_value: float = 0
    weight_decay: float | WeightDecay = 0


@dataclass(frozen=True)
class RowwiseAdagrad:
    """Adagrad with one accumulator for each row. Only for tables."""

    lr: float = 1e-2
    eps: float = 1e-10
    initial_accumulator_value: float = 0
    weight_decay: float | WeightDecay = 0


@dataclass(frozen=True)
class Adam:
    """Follows torch.optim.SparseAdam, or torch.optim.Adam with `eps_after_correction`."""

    lr: float = 1e-3
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    amsgrad: bool = False
    eps_after_correction: bool = False
    weight_decay: float | WeightDecay = 0


@dataclass(frozen=True)
class Adamax:
    lr: float = 2e-3
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    eps_after_max: bool = False
    weight_decay: float | WeightDecay = 0


@dataclass(frozen=True)
class NAdam:
    lr: float = 2e-3
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    momentum_decay: float = 4e-3
    weight_decay: float | WeightDecay = 0


@dataclass(frozen=True)
class Adadelta:
    lr: float = 1
    rho: float = 0.9
    eps: float = 1e-6
    weight_decay: float | WeightDecay = 0


@dataclass(frozen=True)
class RMSprop:
    lr: float = 1e-2
    alpha: float = 0.99
    eps: float = 1e-8
    momentum: float = 0
    centered: bool = False
    lr_in_momentum: bool = False
    eps_in_root: bool = False
    weight_decay: float | WeightDecay = 0


@dataclass(frozen=True)
class FTRL:
    """Follows Keras. Its weight decay is `l2_shrinkage`."""

    lr: float = 1e-3
    lr_power: float = -0.5
    initial_accumulator_value: float = 0.1
    l1: float = 0
    l2: float = 0
    l2_shrinkage: float = 0
    beta: float = 0


Optimizer = SGD | Adagrad | RowwiseAdagrad | Adam | Adamax | NAdam | Adadelta | RMSprop | FTRL

# A schedule computes the learning rate of a push from the version that its worker last pulled.
Schedule = Callable[[int], float]
