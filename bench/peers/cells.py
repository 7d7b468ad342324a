"""The workloads that bench/compare times, and how their figures are gathered and printed."""

import json
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent.parent / "build"
HOTROW = BUILD / "bin/hotrow"
TIMEOUT_SECONDS = 600

# As bench::Workload's defaults.
TABLES = 26
ROWS = 38_462
BATCH = 4096

Rates = dict[str, float]


@dataclass(frozen=True)
class Cell:
    dim: int
    zipf: float
    batch: int = BATCH

    def shape(self, rows: int = ROWS) -> list[object]:
        return ["--tables", TABLES, "--rows", rows, "--batch-size", self.batch, "--dim", self.dim]

    def __str__(self) -> str:
        return f"dim {self.dim}, {'Zipf' if self.zipf else 'uniform'}"


CELLS = [Cell(dim, zipf) for dim in (16, 64) for zipf in (1.05, 0)]


def output_of(*command: object) -> bytes:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, timeout=TIMEOUT_SECONDS, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr.decode(errors='replace')}")
    return done.stdout


def figures_of(*command: object) -> Rates:
    figures: Rates = json.loads(output_of(*command).splitlines()[-1])
    return figures


def bench(cell: Cell, *options: object, rows: int = ROWS) -> Rates:
    case = [*cell.shape(rows), "--zipf", cell.zipf]
    return figures_of(HOTROW, "bench", "--json", "--device", "cpu", *case, *options)


def medians(label: object, passes: int, run_pass: Callable[[], Rates]) -> Rates:
    seen = defaultdict(list)
    for number in range(passes):
        print(f"{label}: pass {number + 1} of {passes}", file=sys.stderr)
        for name, figure in run_pass().items():
            seen[name].append(figure)
    return {name: statistics.median(figures) for name, figures in seen.items()}


def print_table(corner: str, rows: dict[str, list[str]]) -> None:
    print(f"| {corner} | {' | '.join(map(str, CELLS))} |")
    print("|---" * (1 + len(CELLS)) + "|")
    for name, values in rows.items():
        print(f"| {name} | {' | '.join(values)} |")
    print()
