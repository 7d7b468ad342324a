"""Compares jobs of several processes with those of one. Run it through bench/scaling."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet
from reading_report import CORES, drawn_sample, on_cores, read_tsv

Words = list[str]


def measure(command: Words, field: str, cores: int = 2, shared_memory: str = "on") -> float:
    def run() -> float:
        environment = os.environ | {"HOTROW_SHARED_MEMORY": shared_memory}
        words = [*command, "--device", "cpu", "--json"]
        result = subprocess.run(words, env=environment, check=True, capture_output=True)
        return float(json.loads(result.stdout)[field])

    return on_cores(min(cores, len(CORES)), run)


def cases(program: str, data: Path) -> Iterator[tuple[str, str, Words, Words]]:
    """Gives each case's name, its measure of speed, its command, and what adds a process to it."""
    bench = [program, "bench", "--threads", "1"]
    for dim in ("16", "64"):
        name = f"`bench` with a server over embedded, dim {dim}"
        yield name, "ids_per_second", [*bench, "--dim", dim], ["--servers", "1"]
    for model, batch in (("dlrm", "4096"), ("lr", "4096"), ("dlrm", "256")):
        name = f"Two workers on two cores over one on one, `{model}` at batch {batch}"
        job = [program, "train", str(data), "--model", model, "--batch-size", batch]
        yield name, "samples_per_second", job, ["--workers", "2"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--passes", type=int, default=5)
    parser.add_argument("--sample", type=Path, help="Criteo's TSV, to draw rows from")
    arguments = parser.parse_args()
    random = np.random.default_rng(0)
    sample = read_tsv(arguments.sample).read_all() if arguments.sample else drawn_sample(random)
    ways = ("on", "off")

    print("| Ratio of speeds | Shared memory | TCP |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch) / "clicks.parquet"
        rows = sample.take(random.integers(len(sample), size=arguments.rows))
        pyarrow.parquet.write_table(rows, data, row_group_size=25_000)
        for name, field, command, more in cases(arguments.program, data):
            ratios: dict[str, list[float]] = {way: [] for way in ways}
            for _ in range(arguments.passes):
                alone = measure(command, field, cores=1)
                for way in ways:
                    ratios[way].append(measure(command + more, field, shared_memory=way) / alone)
            medians = " | ".join(f"{statistics.median(ratios[way]):.2f}" for way in ways)
            print(f"| {name} | {medians} |", flush=True)

    one_key = [arguments.program, "bench", "--threads", "1", "--servers", "1", "--tables", "1"]
    one_key += ["--batch-size", "1", "--steps", "10000"]
    shares = [
        measure(one_key, "p50_ms") / measure(one_key, "p50_ms", shared_memory="off")
        for _ in range(arguments.passes)
    ]
    print(f"A pull and a push of one key take {statistics.median(shares):.2f} of the time on TCP.")


if __name__ == "__main__":
    main()
