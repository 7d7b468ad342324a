"""Runs hotrow and its peers in turn on the same batches, and prints the ratios of their rates."""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent.parent / "build"
TIMEOUT_SECONDS = 600

Rates = dict[str, float]


@dataclass(frozen=True)
class Cell:
    dim: int
    zipf: float

    def __str__(self) -> str:
        return f"dim {self.dim}, {'Zipf' if self.zipf else 'uniform'}"


@dataclass(frozen=True)
class Target:
    ours: str
    theirs: str
    ratio: float

    def __str__(self) -> str:
        return f"{self.ours} / {self.theirs}"


CELLS = [Cell(dim, zipf) for dim in (16, 64) for zipf in (1.05, 0)]
HOTROW_OPTIONS = {
    "hotrow": ["--threads", "1"],
    "hotrow, row-wise": ["--threads", "1", "--optimizer", "rowwise-adagrad"],
    "hotrow, 2 threads": ["--threads", "2"],
    "hotrow, remote": ["--threads", "1", "--servers", "1"],
}
TARGETS = [
    Target("hotrow", "pytorch", 4),
    Target("hotrow", "abseil", 2),
    Target("hotrow", "fbgemm", 1),
    Target("hotrow, row-wise", "fbgemm, row-wise", 1),
    Target("hotrow", "dense", 0.5),
    Target("hotrow, 2 threads", "hotrow", 1.5),
    Target("hotrow, remote", "tensorflow", 2),
]


def output_of(*command: object) -> bytes:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, timeout=TIMEOUT_SECONDS, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr.decode(errors='replace')}")
    return done.stdout


def figures_of(*command: object) -> Rates:
    figures: Rates = json.loads(output_of(*command).splitlines()[-1])
    return figures


def run_pass(cell: Cell, peers: Path) -> Rates:
    """Each contender once."""
    rates = {}
    for name, options in HOTROW_OPTIONS.items():
        bench = [BUILD / "bin/hotrow", "bench", "--json", "--device", "cpu", *options]
        rates[name] = figures_of(*bench, "--dim", cell.dim, "--zipf", cell.zipf)["ids_per_second"]

    loops = BUILD / "bin/plain_loops"
    results = {name: figures_of(loops, name, cell.dim, cell.zipf) for name in ("abseil", "dense")}
    if not math.isclose(results["abseil"]["checksum"], results["dense"]["checksum"], rel_tol=1e-4):
        sys.exit(f"the plain loops disagree: {results}")
    rates |= {name: result["ids_per_second"] for name, result in results.items()}

    batches = peers / "batches.bin"
    batches.write_bytes(output_of(loops, "batches", cell.dim, cell.zipf))
    rates |= figures_of(peers / "torch/bin/python", HERE / "torch_peers.py", batches, cell.dim)
    isolate = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]
    with_loopback = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    tensorflow = [peers / "tensorflow/bin/python", HERE / "tensorflow_peer.py"]
    return rates | figures_of(*isolate, *with_loopback, *tensorflow, batches, cell.dim)


def measure(cell: Cell, passes: int, peers: Path) -> Rates:
    """The median of each contender's passes."""
    seen = defaultdict(list)
    for number in range(passes):
        print(f"{cell}: pass {number + 1} of {passes}", file=sys.stderr)
        for name, rate in run_pass(cell, peers).items():
            seen[name].append(rate)
    return {name: statistics.median(rates) for name, rates in seen.items()}


def print_table(corner: str, rows: dict[str, list[str]]) -> None:
    print(f"| {corner} | {' | '.join(map(str, CELLS))} |")
    print("|---" * (1 + len(CELLS)) + "|")
    for name, values in rows.items():
        print(f"| {name} | {' | '.join(values)} |")
    print()


def plot(ratios: dict[Target, list[float]], path: Path) -> None:
    figure = Figure(figsize=(9, 6), layout="constrained")
    axes = figure.subplots()
    for offset, cell in enumerate(CELLS):
        places = [row + (offset - 1.5) / 5 for row in range(len(ratios))]
        axes.barh(places, [each[offset] for each in ratios.values()], 0.2, label=str(cell))
    rows = range(len(ratios))
    axes.scatter([target.ratio for target in ratios], rows, 900, "black", "|", label="target")
    axes.set_yticks(rows, [str(target) for target in ratios])
    axes.invert_yaxis()
    axes.set_xscale("log")
    axes.set_xlabel("ratio of ids per second")
    axes.legend(markerscale=0.4)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/compare", description=__doc__)
    parser.add_argument("--passes", type=int, choices=range(1, 100), metavar="N", default=3)
    parser.add_argument("--peers", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    cells = [measure(cell, arguments.passes, arguments.peers) for cell in CELLS]
    print_table(
        "Million ids/s", {name: [f"{cell[name] / 1e6:.1f}" for cell in cells] for name in cells[0]}
    )
    ratios = {each: [cell[each.ours] / cell[each.theirs] for cell in cells] for each in TARGETS}
    print_table(
        "Ratio (target)",
        {
            f"{target} ({target.ratio})": [
                f"{ratio:.2f}{'' if ratio >= target.ratio else ', missed'}" for ratio in values
            ]
            for target, values in ratios.items()
        },
    )
    plot(ratios, BUILD / "compare.png")
    print(f"The plot is in {BUILD / 'compare.png'}", file=sys.stderr)


if __name__ == "__main__":
    main()
