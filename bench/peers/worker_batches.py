"""Draws the batches of any worker of `hotrow bench`, which itself writes only worker 0's.

This follows bench::Batches. worker_scaling.py checks on every run that the two agree on worker 0.
"""

from functools import cache

import numpy as np
from cells import ROWS, TABLES, Cell
from numpy.typing import NDArray

BATCHES = 32
GOLDEN_RATIO = 0x9E3779B97F4A7C15


def mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return (x ^ (x >> 31)).astype(np.uint64)


def random_bits(seed: int, count: int) -> NDArray[np.uint64]:
    """Returns the first draws of Random(seed)."""
    start = mix(np.array([seed % 2**64], np.uint64))
    return mix(start + np.arange(1, count + 1, dtype=np.uint64) * GOLDEN_RATIO)


@cache
def rows_by_rank(table: int) -> NDArray[np.uint32]:
    rows = list(range(ROWS))
    for i, bits in enumerate(random_bits(table, ROWS - 1).tolist(), 1):
        other = (bits >> 32) * (i + 1) >> 32
        rows[i], rows[other] = rows[other], rows[i]
    return np.array(rows, np.uint32)


def draw_batches(cell: Cell, worker: int) -> NDArray[np.uint32]:
    """Returns row numbers as [batches, tables, batch]."""
    sums = np.cumsum(np.arange(1.0, ROWS + 1) ** -cell.zipf)
    drawn = (random_bits(~worker, TABLES * BATCHES * cell.batch) >> 11) * 2.0**-53 * sums[-1]
    ranks = np.searchsorted(sums, drawn).reshape(TABLES, BATCHES, cell.batch)
    return np.stack([rows_by_rank(table)[ranks[table]] for table in range(TABLES)], axis=1)
