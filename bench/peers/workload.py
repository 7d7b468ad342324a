"""What the Python peers share: hotrow's batches, and how a pass is timed."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

# As bench::Workload's defaults.
TABLES = 26
ROWS = 38_462
BATCH = 4096
LEARNING_RATE = 0.05

WARM_UP_STEPS = 8
TIMED_STEPS = 24

Step = Callable[[int], object]


@dataclass(frozen=True)
class Workload:
    dim: int
    rows: NDArray[np.int64]  # [batches, TABLES, BATCH], each below ROWS
    gradients: NDArray[np.float32]  # [TABLES, BATCH, dim]

    def merged_rows(self) -> NDArray[np.int64]:
        """[batches, TABLES * BATCH], as rows of one table that holds all of them."""
        starts = np.arange(TABLES, dtype=np.int64)[:, None] * ROWS
        return (self.rows + starts).reshape(len(self.rows), -1)


def load(description: str | None) -> Workload:
    """Reads the command line that every peer takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("batches", type=Path, help="as written by `plain_loops batches`")
    parser.add_argument("dim", type=int)
    arguments = parser.parse_args()
    rows = np.fromfile(arguments.batches, dtype=np.uint32).reshape(-1, TABLES, BATCH)
    gradients = np.random.default_rng(0).uniform(-0.01, 0.01, (TABLES, BATCH, arguments.dim))
    return Workload(arguments.dim, rows.astype(np.int64), gradients.astype(np.float32))


def ids_per_second(workload: Workload, step: Step) -> float:
    """From the median time of step(batch number)."""
    seconds = []
    for number in range(WARM_UP_STEPS + TIMED_STEPS):
        start = time.perf_counter()
        step(number % len(workload.rows))
        seconds.append(time.perf_counter() - start)
    return TABLES * BATCH / statistics.median(seconds[WARM_UP_STEPS:])


def report(rates: dict[str, float]) -> None:
    print(json.dumps(rates))
