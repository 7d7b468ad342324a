"""Counts what each process of `hotrow train` has its GPU do in a step, under the simulator."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

TIMEOUT_SECONDS = 1800
STEPS = 10
# The tables grow in the steps before these, which takes more launches and waits.
COUNTED_STEPS = 4
MOST_BESIDE_GRAPH = 4
FIELDS = 26
NUMBERS = 13
TAKES_ROWS = "gather_rows<hotrow::gpu::BatchCells>"
THROUGH_HOST = "Bytes to and from the host, less the samples"
BETWEEN_GPUS = "Bytes read from other GPUs"
OTHERS = {"memset": "Memsets", "library": "cuBLAS and NCCL calls", "sync": "Host waits"}
COLUMNS = ("Launches", "Copies", *OTHERS.values(), THROUGH_HOST, BETWEEN_GPUS)

Event = dict[str, Any]


@dataclass(frozen=True)
class Job:
    workers: int
    batch: int
    dim: int

    def __str__(self) -> str:
        return f"{self.workers} workers, batch {self.batch}, dim {self.dim}"

    def input_bytes(self) -> int:
        """Returns the size of one worker's keys, numbers and labels in a step."""
        return self.batch // self.workers * (8 * FIELDS + 4 * NUMBERS + 4)


JOBS = [Job(2, 64, 16), Job(8, 64, 16), Job(2, 1024, 128)]
BOUNDS = {
    JOBS[0]: {"Launches": 40, "Copies": 8, "Host waits": 3},
    JOBS[1]: {"Launches": 40, "Copies": 8, "Host waits": 3},
    JOBS[2]: {"Launches": 42, "Copies": 8, "Host waits": 3, THROUGH_HOST: 32_000},
}


def write_clicks(path: Path, batch: int) -> None:
    """Writes lines in Criteo's format. Few ids occur, so that none is new after the first steps."""
    with path.open("w") as file:
        for line in range(STEPS * batch):
            ids = [f"{line * (field + 1) % (batch // 4 + field):08x}" for field in range(FIELDS)]
            print(line % 2, *[line % 7] * NUMBERS, *ids, sep="\t", file=file)


def counts_of(event: Event) -> Counter[str]:
    if event["event"] == "kernel":
        on_host = event["host_bytes_read"] + event["host_bytes_written"]
        return Counter({"Launches": 1, THROUGH_HOST: on_host, BETWEEN_GPUS: event["peer_bytes"]})
    if event["event"] == "copy":
        ways = {"HtoD": THROUGH_HOST, "DtoH": THROUGH_HOST, "PtoP": BETWEEN_GPUS}
        return Counter({"Copies": 1, ways.get(event["direction"], ""): event["bytes"]})
    return Counter({OTHERS.get(event["event"], ""): 1})


def steps_of(events: list[Event]) -> list[Counter[str]]:
    """Cuts a process's events where its worker takes the rows of a pull.

    Its shard has then served that pull, and cannot update before this worker has pushed. At any
    other point, the shard's work could fall on either side of the cut.
    """
    steps: list[Counter[str]] = [Counter()]
    for event in events:
        steps[-1] += counts_of(event)
        if event["event"] == "kernel" and TAKES_ROWS in event["name"]:
            steps.append(Counter())
    return steps[:-1]


def events_of(job: Job, simulator: str, program: str, scratch: Path) -> list[Event]:
    clicks, stats = scratch / "clicks.tsv", scratch / "stats"
    write_clicks(clicks, job.batch)
    stats.unlink(missing_ok=True)
    command = [simulator, "--devices", job.workers, "--stats", stats, "--hang-seconds", 600]
    command += [program, "train", clicks, "--device", "cuda", "--model", "dlrm", "--timeout", 600]
    command += ["--workers", job.workers, "--batch-size", job.batch, "--dim", job.dim]
    done = subprocess.run(
        [str(word) for word in command], capture_output=True, timeout=TIMEOUT_SECONDS, check=False
    )
    if done.returncode != 0:
        sys.exit(f"{job} failed:\n{done.stderr.decode(errors='replace')}")
    return [json.loads(line) for line in stats.read_text().splitlines()]


def check_replays(events: list[Event]) -> list[str]:
    """Prints what the host queues in a step on one GPU, and returns the bounds that it passes."""
    launches = [i for i, event in enumerate(events) if event["event"] == "graph_launch"]
    if len(launches) <= COUNTED_STEPS:
        return ["one worker does not replay its steps"]
    later = events[launches[-1 - COUNTED_STEPS] : launches[-1]]
    queued = sum(event["event"] in ("kernel", "copy", "memset", "library") for event in later)
    nodes = events[launches[-1]]["nodes"]
    beside = round(queued / COUNTED_STEPS) - nodes
    pageable = sum(event["bytes"] for event in later if event.get("pageable"))
    print(f"\nOne worker launches a graph of {nodes} nodes, and {beside} more operations.")
    print(f"It copies {pageable} bytes of pageable memory.")
    return ["one worker queues too much"] if beside > MOST_BESIDE_GRAPH or pageable else []


def measure(job: Job, events: list[Event]) -> Counter[str]:
    """Returns, for each column, the highest of the workers' means over their later steps."""
    by_process = defaultdict(list)
    for event in events:
        by_process[event["pid"]].append(event)
    # The last step pulls nothing ahead.
    later = [steps_of(each)[-1 - COUNTED_STEPS : -1] for each in by_process.values()]
    if sum(len(steps) == COUNTED_STEPS for steps in later) != job.workers:
        sys.exit(f"{job}: not every worker's steps were found")
    counts: Counter[str] = Counter()
    for steps in filter(None, later):
        counts |= Counter({n: round(statistics.mean(s[n] for s in steps)) for n in COLUMNS})
    counts[THROUGH_HOST] -= job.input_bytes()
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("simulator")
    parser.add_argument("program")
    arguments = parser.parse_args()
    print(f"| Job | {' | '.join(COLUMNS)} |\n{'|---' * (1 + len(COLUMNS))}|")
    excesses = []
    with tempfile.TemporaryDirectory() as scratch:
        run = partial(
            events_of,
            simulator=arguments.simulator,
            program=arguments.program,
            scratch=Path(scratch),
        )
        for job in JOBS:
            counts = measure(job, run(job))
            print(f"| {job} | {' | '.join(f'{counts[name]:,}' for name in COLUMNS)} |", flush=True)
            excesses += [
                f"{name.lower()} of {job} are above {bound:,}"
                for name, bound in BOUNDS[job].items()
                if counts[name] > bound
            ]
        excesses += check_replays(run(Job(1, 1024, 16)))
    if excesses:
        sys.exit("; ".join(excesses))


if __name__ == "__main__":
    main()
