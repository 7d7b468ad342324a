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

# As bench::kLearningRate.
LEARNING_RATE = 0.05

WARM_UP_STEPS = 8
TIMED_STEPS = 24

Step = Callable[[int], object]


@dataclass(frozen=True)
class Workload:
    tables: int
    rows: int  # in each table
    batch: int
    dim: int
    optimizer: str
    device: str
    ids: NDArray[np.int64]  # [batches, tables, batch], each below rows
    gradients: NDArray[np.float32]  # [tables, batch, dim]

    def merged_ids(self) -> NDArray[np.int64]:
        """[batches, tables * batch], as rows of one table that holds all of them."""
        starts = np.arange(self.tables, dtype=np.int64)[:, None] * self.rows
        return (self.ids + starts).reshape(len(self.ids), -1)


def load(description: str | None) -> Workload:
    """Reads the command line that every peer takes. Its options are those of `hotrow bench`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("batches", type=Path, help="from `hotrow bench --write-batches`")
    for name in ("--tables", "--rows", "--batch-size", "--dim"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--optimizer", default="adagrad")
    parser.add_argument("--device", default="cpu")
    given = parser.parse_args()
    shape = (given.tables, given.batch_size)
    ids = np.fromfile(given.batches, dtype=np.uint32).reshape(-1, *shape)
    gradients = np.random.default_rng(0).uniform(-0.01, 0.01, (*shape, given.dim))
    return Workload(
        given.tables,
        given.rows,
        given.batch_size,
        given.dim,
        given.optimizer,
        given.device,
        ids.astype(np.int64),
        gradients.astype(np.float32),
    )


def ids_per_second(workload: Workload, step: Step) -> float:
    """From the median time of step(batch number)."""
    seconds = []
    for number in range(WARM_UP_STEPS + TIMED_STEPS):
        start = time.perf_counter()
        step(number % len(workload.ids))
        seconds.append(time.perf_counter() - start)
    return workload.tables * workload.batch / statistics.median(seconds[WARM_UP_STEPS:])


def report(rates: dict[str, float]) -> None:
    print(json.dumps(rates))
