"""Runs hotrow and its peers in turn on the same batches, and prints the ratios of their rates."""

import argparse
import math
import os
import sys
from functools import partial
from pathlib import Path

from cells import (
    BUILD,
    CELLS,
    HERE,
    ROWS,
    Cell,
    Rates,
    bench,
    figures_of,
    medians,
    print_table,
)
from layer_speed import compare_layers
from matplotlib.figure import Figure
from models import compare_models
from worker_scaling import compare_workers

LOOPS = BUILD / "bin/plain_loops"
HOTROW_OPTIONS = {
    "hotrow": ["--threads", "1"],
    "hotrow, row-wise": ["--threads", "1", "--optimizer", "rowwise-adagrad"],
    "hotrow, 2 threads": ["--threads", "2"],
    "hotrow, remote": ["--threads", "1", "--servers", "1"],
    "hotrow, remote, bf16": ["--threads", "1", "--servers", "1", "--payload", "bf16"],
    "hotrow, remote, prefetch": ["--threads", "1", "--servers", "1", "--prefetch"],
}
# The speed of the first of each pair is divided by that of the second.
PAIRS = [
    ("hotrow", "pytorch"),
    ("hotrow", "abseil"),
    ("hotrow", "fbgemm"),
    ("hotrow, row-wise", "fbgemm, row-wise"),
    ("hotrow", "dense"),
    ("hotrow, 2 threads", "hotrow"),
    ("hotrow, remote", "tensorflow"),
]


def plain_loop(name: str, cell: Cell, rows: int = ROWS) -> Rates:
    return figures_of(LOOPS, name, cell.dim, cell.zipf, rows)


def run_contenders(cell: Cell, peers: Path) -> Rates:
    batches = peers / "batches.bin"
    batches.unlink(missing_ok=True)
    rates = {
        name: bench(cell, *options, "--write-batches", batches)["ids_per_second"]
        for name, options in HOTROW_OPTIONS.items()
    }
    results = {name: plain_loop(name, cell) for name in ("abseil", "dense")}
    if not math.isclose(results["abseil"]["checksum"], results["dense"]["checksum"], rel_tol=1e-4):
        sys.exit(f"the plain loops disagree: {results}")
    rates |= {name: result["ids_per_second"] for name, result in results.items()}

    torch = [sys.executable, HERE / "torch_peers.py", batches, *cell.shape()]
    rates |= figures_of(*torch)
    rates["fbgemm, row-wise"] = figures_of(*torch, "--optimizer", "rowwise-adagrad")["fbgemm"]
    isolate = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    with_loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    tensorflow = [peers / "tensorflow/bin/python", HERE / "tensorflow_peer.py"]
    return rates | figures_of(*isolate, *with_loopback, *tensorflow, batches, *cell.shape())


def run_growth(cell: Cell) -> Rates:
    """What ten times the rows do to memory and time."""
    small, large = (bench(cell, "--threads", 1, rows=rows) for rows in (ROWS, 10 * ROWS))
    floor = [plain_loop("dense", cell, rows)["ids_per_second"] for rows in (ROWS, 10 * ROWS)]
    record_bytes = 2 * 4 * cell.dim  # Adagrad's
    return {
        "small": small["bytes_per_row"] - record_bytes,
        "large": large["bytes_per_row"] - record_bytes,
        "slowdown": small["ids_per_second"] / large["ids_per_second"],
        "floor": floor[0] / floor[1],
    }


def print_growth(cells: list[Rates]) -> None:
    titles = {
        "small": "Bytes per key beyond its record, 1M rows",
        "large": "The same, 10M rows",
        "slowdown": "Time per id, 10M rows over 1M",
        "floor": "The same for the dense floor",
    }
    print_table(
        "Growth", {title: [f"{c[name]:.2f}" for c in cells] for name, title in titles.items()}
    )


def plot(ratios: dict[str, list[float]], path: Path) -> None:
    figure = Figure(figsize=(9, 6), layout="constrained")
    axes = figure.subplots()
    for offset, cell in enumerate(CELLS):
        places = [row + (offset - 1.5) / 5 for row in range(len(ratios))]
        axes.barh(places, [each[offset] for each in ratios.values()], 0.2, label=str(cell))
    axes.axvline(1, color="black")
    axes.set_yticks(range(len(ratios)), list(ratios))
    axes.invert_yaxis()
    axes.set_xscale("log")
    axes.set_xlabel("ratio of ids per second")
    axes.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/compare", description=__doc__, allow_abbrev=False)
    parser.add_argument("--passes", type=int, choices=range(1, 100), metavar="N", default=3)
    parser.add_argument("--peers", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--trainer", type=Path, help="ctr_reference.py, as a peer of dlrm")
    parser.add_argument("--sample", type=Path, help="a Criteo log, for the PyTorch layer's ids")
    parts = parser.add_mutually_exclusive_group()
    parts.add_argument("--workers", action="store_true", help="only compare numbers of workers")
    parts.add_argument("--models", action="store_true", help="only compare whole models")
    parts.add_argument("--layer", action="store_true", help="only compare the PyTorch layer")
    arguments = parser.parse_args()
    for path in (arguments.trainer, arguments.sample):
        if path and not path.is_file():
            parser.error(f"there is no file {path}")
    passes, peers = arguments.passes, arguments.peers
    is_whole = not (arguments.layer or arguments.models or arguments.workers)
    if is_whole or arguments.layer:
        compare_layers(passes, arguments.sample)
    if is_whole or arguments.models:
        compare_models(passes, arguments.trainer)
    if is_whole or arguments.workers:
        compare_workers(passes)
    if not is_whole:
        return
    # TensorFlow has only TCP.
    os.environ["HOTROW_SHARED_MEMORY"] = "off"
    cells = [medians(cell, passes, partial(run_contenders, cell, peers)) for cell in CELLS]
    print_table(
        "Million ids/s", {name: [f"{cell[name] / 1e6:.1f}" for cell in cells] for name in cells[0]}
    )
    ratios = {f"{a} / {b}": [cell[a] / cell[b] for cell in cells] for a, b in PAIRS}
    print_table("Ratio", {name: [f"{each:.2f}" for each in row] for name, row in ratios.items()})
    grown = [medians(f"{cell}, growth", passes, partial(run_growth, cell)) for cell in CELLS]
    print_growth(grown)
    plot(ratios, BUILD / "compare.png")
    print(f"The plot is in {BUILD / 'compare.png'}", file=sys.stderr)


if __name__ == "__main__":
    main()
