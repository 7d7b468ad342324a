"""Measures the reading of Criteo's rows as text and as Parquet. Run it through bench/reading."""

import argparse
import gzip
import json
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

COUNTS = [f"I{i}" for i in range(1, 14)]
IDS = [f"C{i}" for i in range(1, 27)]
TYPES = dict.fromkeys(["label", *COUNTS], pa.int64()) | dict.fromkeys(IDS, pa.string())
PARTS = 32
CORES = sorted(os.sched_getaffinity(0))
# With so light a model, a job's time and memory are mostly the reader's.
JOB = ["--device", "cpu", "--model", "lr", "--epochs", "1", "--batch-size", "4096", "--json"]


def read_tsv(path: Path) -> pa.RecordBatchReader:
    return pyarrow.csv.open_csv(
        path,
        pyarrow.csv.ReadOptions(column_names=list(TYPES), use_threads=False),
        pyarrow.csv.ParseOptions(delimiter="\t"),
        pyarrow.csv.ConvertOptions(column_types=TYPES, strings_can_be_null=True),
    )


def drawn_sample(random: np.random.Generator, rows: int = 30_000) -> pa.Table:
    columns = {"label": pa.array(random.integers(2, size=rows))}
    for name in COUNTS:
        columns[name] = pa.array(random.zipf(1.5, rows) % 10**6, mask=random.random(rows) < 0.2)
    for name in IDS:
        ids = [f"{key:08x}" for key in random.zipf(1.2, rows) % 2**20 * 2654435761 % 2**32]
        columns[name] = pa.array(ids, mask=random.random(rows) < 0.1)
    return pa.table(columns)


def write_text(table: pa.Table, path: Path) -> None:
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    pyarrow.csv.write_csv(table, path, options)


def as_preprocessed(table: pa.Table) -> pa.Table:
    """Returns the table as NVTabular leaves it, with floats and with ids that count from 0."""
    columns = {"label": table["label"]}
    for name in COUNTS:
        counts = table[name].fill_null(0).to_numpy()
        columns[name] = pa.array(np.log1p(np.maximum(counts, 0)).astype(np.float32))
    for name in IDS:
        encoded = table[name].fill_null("").combine_chunks().dictionary_encode()
        columns[name] = encoded.indices.cast(pa.int64())
    return pa.table(columns)


def write_forms(table: pa.Table, folder: Path) -> dict[str, Path]:
    forms = {
        "Plain text": folder / "plain.tsv",
        f"{PARTS} gzip files": folder / "gzip",
        "Parquet": folder / "raw.parquet",
        "Parquet, preprocessed": folder / "preprocessed.parquet",
    }
    write_text(table, folder / "plain.tsv")
    part = -(-len(table) // PARTS)
    (folder / "gzip").mkdir()
    for index in range(PARTS):
        write_text(table.slice(index * part, part), folder / "part")
        packed = gzip.compress((folder / "part").read_bytes(), compresslevel=4)
        (folder / f"gzip/part-{index}.gz").write_bytes(packed)
    pyarrow.parquet.write_table(table, folder / "raw.parquet", row_group_size=part)
    preprocessed = as_preprocessed(table)
    pyarrow.parquet.write_table(preprocessed, folder / "preprocessed.parquet", row_group_size=part)
    return forms


def on_cores(count: int, work: Callable[[], float]) -> float:
    os.sched_setaffinity(0, CORES[:count])
    try:
        return work()
    finally:
        os.sched_setaffinity(0, CORES)


def pyarrow_seconds(path: Path) -> float:
    start = time.perf_counter()
    if path.suffix == ".parquet":
        batches = pyarrow.parquet.ParquetFile(path).iter_batches(use_threads=False)
        rows = sum(len(batch) for batch in batches)
    else:
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        rows = sum(len(batch) for file in files for batch in read_tsv(file))
    assert rows != 0
    return time.perf_counter() - start


def speeds(programs: Path, path: Path, rows: int, passes: int) -> str:
    def ours(threads: int) -> float:
        output = subprocess.check_output([programs / "read_speed", str(threads), path]).split()
        assert int(output[0]) == rows
        return float(output[1])

    times = [
        (
            on_cores(1, lambda: pyarrow_seconds(path)),
            on_cores(1, lambda: ours(1)),
            on_cores(2, lambda: ours(2)),
        )
        for _ in range(passes)
    ]
    rate = statistics.median(rows / one / 1e6 for _, one, _ in times)
    against_peer = statistics.median(peer / one for peer, one, _ in times)
    against_one = statistics.median(one / two for _, one, two in times)
    return f"{rate:.2f} | {against_peer:.2f} | {against_one:.2f}"


def bytes_of(path: Path) -> int:
    return sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))


def largest_share(programs: Path, path: Path, workers: int) -> float:
    """Returns the most that a worker reads of the input, over an even share of it."""
    with tempfile.TemporaryDirectory() as traces:
        tracer = ["strace", "-ff", "-y", "--seccomp-bpf", "-o", f"{traces}/thread"]
        tracer += ["-e", "trace=read,pread64,clone,clone3"]
        job = [f"{programs}/hotrow", "train", str(path), "--workers", str(workers), *JOB]
        log = subprocess.run([*tracer, *job], check=True, capture_output=True, text=True).stderr

        def read_by(thread: str) -> int:
            trace = Path(f"{traces}/thread.{thread}").read_text(errors="replace")
            own = re.findall(rf"^p?read\d*\(\d+<{re.escape(str(path))}.* = (\d+)$", trace, re.M)
            started = re.findall(r"^clone3?\(.* = (\d+)$", trace, re.M)
            return sum(map(int, own)) + sum(map(read_by, started))

        processes = set(re.findall(r"working on cpu \(process (\d+)\)", log))
        assert len(processes) == workers, log
        return max(map(read_by, processes)) * workers / bytes_of(path)


def resume_ratio(programs: Path, path: Path, rows: int, passes: int, series: Path) -> float:
    """Compares the times that a job takes to its first step, from 90% and from 10% of an epoch."""
    tenth = max(1, rows // 4096 // 10)
    job = [f"{programs}/hotrow", "train", str(path), *JOB, "--log-steps", "1", "--checkpoint-dir"]
    saving = ["--checkpoint-steps", str(tenth), "--checkpoint-keep", "0"]
    subprocess.run([*job, series, *saving], check=True, capture_output=True)

    def seconds_from(step: int) -> float:
        with tempfile.TemporaryDirectory(dir=series.parent) as copy:
            shutil.copytree(series / f"step-{step:09}", f"{copy}/step-{step:09}")
            start = time.perf_counter()
            with subprocess.Popen(
                [*job, copy], stdout=subprocess.PIPE, stderr=subprocess.PIPE
            ) as run:
                assert run.stderr is not None
                assert any(f"step {step + 1} ".encode() in line for line in run.stderr)
                seconds = time.perf_counter() - start
                run.kill()
            return seconds

    ratio = statistics.median(seconds_from(9 * tenth) / seconds_from(tenth) for _ in range(passes))
    shutil.rmtree(series)
    return ratio


def peak_mebibytes(programs: Path, paths: list[Path]) -> float:
    command = ["/usr/bin/time", "-f", "%M", f"{programs}/hotrow", "train", *map(str, paths), *JOB]
    run = subprocess.run(command, check=True, capture_output=True)
    assert json.loads(run.stdout)["samples"] != 0
    return int(run.stderr.split()[-1]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--passes", type=int, default=5)
    parser.add_argument("--sample", type=Path, help="Criteo's TSV, to draw rows from")
    arguments = parser.parse_args()
    programs, rows, passes = arguments.programs, arguments.rows, arguments.passes
    random = np.random.default_rng(0)
    sample = read_tsv(arguments.sample).read_all() if arguments.sample else drawn_sample(random)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        forms = write_forms(sample.take(random.integers(len(sample), size=rows)), folder)
        print(
            "| Form | M rows/s | Over pyarrow | Two cores over one | Most read by one of 2, 8 "
            "workers, over its share | Resume at 90% over 10% | Peak MiB, and with 10x the input |"
        )
        print("|---" * 7 + "|")
        for name, path in forms.items():
            speed = speeds(programs, path, rows, passes)
            shares = ", ".join(f"{largest_share(programs, path, count):.2f}" for count in (2, 8))
            resume = resume_ratio(programs, path, rows, passes, folder / "series")
            peaks = ", ".join(f"{peak_mebibytes(programs, [path] * n):.0f}" for n in (1, 10))
            print(f"| {name} | {speed} | {shares} | {resume:.2f} | {peaks} |", flush=True)


if __name__ == "__main__":
    main()
