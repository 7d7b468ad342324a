"""Compares the speeds of whole models, in samples a second."""

import os
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cells import HERE, HOTROW, Rates, figures_of, medians, output_of

MLPERF = HERE.parents[1] / "examples/mlperf-dlrm-dcnv2.toml"


def our_speed(*options: object, cores: list[int] | None = None) -> float:
    pinned = ["taskset", "-c", ",".join(map(str, cores))] if cores else []
    command = [*pinned, HOTROW, "train", "--json", "--device", "cpu", *options]
    return figures_of(*command)["samples_per_second"]


def run_cores() -> Rates:
    cores = sorted(os.sched_getaffinity(0))
    job = ["--model", "dlrm", "--generate", 600_000, "--batch-size", 4096]
    return {"two cores": our_speed(*job, cores=cores[:2]), "one": our_speed(*job, cores=cores[:1])}


def run_mlperf() -> Rates:
    scaled = ["--most-ids", 100_000, "--batch-size", 2048, "--generate", 20_480]
    theirs = figures_of(sys.executable, HERE / "dcn_peer.py", MLPERF, *scaled)
    return {"hotrow": our_speed("--config", MLPERF, *scaled)} | theirs


def run_reference(script: Path) -> Rates:
    """Runs DLRM on the Criteo sample that the script reads."""
    printed = output_of(sys.executable, script, "--dataset", "criteo").decode()
    found = re.search(r"dlrm .* ([\d,]+) samples/s", printed)
    if not found:
        sys.exit(f"{script} printed no speed for dlrm:\n{printed}")
    clicks = script.resolve().parent.parent / "data/criteo/train.tsv.gz"
    ours = our_speed(clicks, "--model", "dlrm", "--threads", 1)
    return {"hotrow": ours, "pytorch": float(found[1].replace(",", ""))}


def compare_models(passes: int, reference: Path | None) -> None:
    runs: dict[str, Callable[[], Rates]] = {
        "dlrm at batch 4096": run_cores,
        "MLPerf's DLRM-DCNv2": run_mlperf,
    }
    if reference:
        runs["dlrm on one thread"] = partial(run_reference, reference)
    for title, run in runs.items():
        (name, ours), (other, theirs) = medians(title, passes, run).items()
        print(f"{title}: {name} {ours:,.0f}, {other} {theirs:,.0f}; a ratio of {ours / theirs:.2f}")
