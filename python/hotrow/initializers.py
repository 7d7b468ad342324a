"""Initializers. A new row depends only on its initializer, seed, table's name and key."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Zeros:
    pass


@dataclass(frozen=True)
class Ones:
    pass


@dataclass(frozen=True)
class Constant:
    value: float = 0


@dataclass(frozen=True)
class Uniform:
    low: float = -0.05
    high: float = 0.05


@dataclass(frozen=True)
class Normal:
    mean: float = 0
    stddev: float = 0.05


@dataclass(frozen=True)
class TruncatedNormal:
    """A value beyond two standard deviations is drawn again."""

    mean: float = 0
    stddev: float = 0.05


@dataclass(frozen=True)
class VarianceScaling:
    """Values have a mean of 0 and a variance of scale / fan. A table's fans are both its dim."""

    scale: float = 1
    fan: Literal["in", "out", "average"] = "in"
    distribution: Literal["uniform", "normal", "truncated_normal"] = "truncated_normal"


GLOROT_UNIFORM = VarianceScaling(1, "average", "uniform")
GLOROT_NORMAL = VarianceScaling(1, "average")
HE_UNIFORM = VarianceScaling(2, "in", "uniform")
HE_NORMAL = VarianceScaling(2, "in")
LECUN_UNIFORM = VarianceScaling(1, "in", "uniform")
LECUN_NORMAL = VarianceScaling(1, "in")

Initializer = Zeros | Ones | Constant | Uniform | Normal | TruncatedNormal | VarianceScaling
