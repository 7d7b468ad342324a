"""First values. A table's new row depends only on these, the seed, its name and the key."""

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
    """Draws again beyond two standard deviations."""

    mean: float = 0
    stddev: float = 0.05


@dataclass(frozen=True)
class VarianceScaling:
    """Centred on 0, with a variance of scale / fan. Both of a table's fans are its dim."""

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
