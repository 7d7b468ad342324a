"""Compares hotrow's synchronous job with TorchRec's as workers are added, and plots both.

With N workers, each contender has N shards and N cores, and its workers split one global batch. A
step looks up the rows, pushes a gradient for each id and applies Adagrad. In `hotrow`, each worker
holds a shard, as each of TorchRec's ranks does, but the workers are threads of one process. In
`hotrow, servers`, the shards are processes of their own on those same cores.
"""

import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from cells import BATCH, BUILD, CELLS, HERE, Cell, Rates, bench, figures_of, medians, print_table
from matplotlib.figure import Figure
from worker_batches import draw_batches

WORKERS = (1, 2)
PEER = "torchrec"

# For each number of workers, this holds the rates in each of CELLS.
Results = dict[int, list[Rates]]


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Confines the processes that are started meanwhile."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < count:
        sys.exit(f"{count} workers need {count} cores, and this process has {len(cores)}")
    os.sched_setaffinity(0, cores[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def run_hotrow(share: Cell, workers: int, *options: object) -> float:
    result = bench(share, "--threads", 1, "--workers", workers, "--updates", "sync", *options)
    if (transport := str(result["transport"])) not in ("embedded", "shm", "direct+shm"):
        sys.exit(f"hotrow's transport was {transport}, and this comparison is of shared memory")
    return result["ids_per_second"]


def run_torchrec(share: Cell, workers: int, folder: Path) -> float:
    def run_rank(rank: int) -> float:
        batches = folder / f"rank-{rank}.bin"
        draw_batches(share, rank).tofile(batches)
        place = [f"RANK={rank}", f"WORLD_SIZE={workers}", f"RENDEZVOUS={folder / 'rendezvous'}"]
        peer = [sys.executable, HERE / "torchrec_peer.py"]
        return figures_of("env", *place, *peer, batches, *share.shape())[PEER]

    with ThreadPoolExecutor(workers) as threads:
        return statistics.mean(threads.map(run_rank, range(workers)))


def run_contenders(cell: Cell, workers: int) -> Rates:
    share = replace(cell, batch=cell.batch // workers)
    with on_cores(workers), tempfile.TemporaryDirectory() as folder:
        written = Path(folder, "hotrow.bin")
        ours = run_hotrow(share, workers, "--write-batches", written)
        if written.read_bytes() != draw_batches(share, 0).tobytes():
            sys.exit("worker_batches.py no longer draws the batches that `hotrow bench` does")
        return {
            "hotrow": ours,
            "hotrow, servers": run_hotrow(share, workers, "--servers", workers),
            PEER: run_torchrec(share, workers, Path(folder)),
        }


def describe(workers: int) -> str:
    return "1 worker" if workers == 1 else f"{workers} workers"


def print_tables(results: Results) -> None:
    rates, ratios = {}, {}
    for name in results[1][0]:
        for workers, cells in results.items():
            rates[f"{name}, {describe(workers)}"] = [f"{cell[name] / 1e6:.1f}" for cell in cells]
            if name != PEER:
                label = f"{name} / {PEER}, {describe(workers)}"
                ratios[label] = [f"{cell[name] / cell[PEER]:.2f}" for cell in cells]
    print_table("Million ids/s", rates)
    print_table("Ratio", ratios)


def plot(results: Results, path: Path) -> None:
    figure = Figure(figsize=(11, 4), layout="constrained")
    panels = figure.subplots(1, len(CELLS))
    for number, (cell, axes) in enumerate(zip(CELLS, panels, strict=True)):
        for name in results[1][number]:
            speeds = [cells[number][name] / 1e6 for cells in results.values()]
            axes.plot(list(results), speeds, marker="o", label=name)
        axes.set(title=str(cell), xlabel="workers", xticks=list(results), ylim=(0, None))
    panels[0].set_ylabel("million ids per second")
    figure.suptitle(f"A global batch of {BATCH:,}, with a shard and a core for each worker")
    figure.legend(handles=panels[0].lines, loc="outside lower center", ncols=3)
    figure.savefig(path)


def compare_workers(passes: int) -> None:
    os.environ["HOTROW_SHARED_MEMORY"] = "on"
    results: Results = {workers: [] for workers in WORKERS}
    for cell in CELLS:
        for workers, cells in results.items():
            run_pass = partial(run_contenders, cell, workers)
            cells.append(medians(f"{cell}, {describe(workers)}", passes, run_pass))
    print_tables(results)
    path = BUILD / "compare-workers.png"
    plot(results, path)
    print(f"The plot of speed against workers is in {path}", file=sys.stderr)
