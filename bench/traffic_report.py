"""Sums the simulator's counters for each case of gpu_steps, and prints and checks them."""

import argparse
import json
import math
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

SECTOR_BYTES = 32
WARP_THREADS = 32
TRAFFIC = "Traffic / floor"
LAUNCHES = "Launches"
COPIED = "KB copied, or read from the host"
INSTRUCTIONS = "Instructions for each id"
UPDATE = "Of those, in the sums and update"
WARPS = "Its warps for each distinct id"
REGISTERS = "Its registers"
WAITS = "Host waits"
ALLOCATIONS = "Allocations"
LOCAL = "Local memory bytes"

EVERY_CASE = {ALLOCATIONS: 0, WAITS: 0, LOCAL: 0}
# The host waits for the messages of a remote step, and for counts that lag behind its calls.
BOUNDS: dict[str, dict[str, float]] = {
    "sgd, dim 128": {TRAFFIC: 1.1, LAUNCHES: 16, UPDATE: 90},
    "MLPerf's bags, Zipf ids": {WARPS: 1.2, INSTRUCTIONS: 300},
    "MLPerf's bags, fixed lists": {WARPS: 1.2},
    "adagrad, dim 128": {UPDATE: 120},
    "adagrad, bf16 rows": {UPDATE: 170, REGISTERS: 64},
    "500 tables": {LAUNCHES: 18, COPIED: 260, WAITS: 2},
    # One wait finds that they are full, and two are the sweep's.
    "a sweep of 26 full tables": {WAITS: 3},
    "20 steps queued at once": {WAITS: math.inf},
    "remote, 4 messages": {WAITS: math.inf},
}

Event = dict[str, Any]


def summarise(events: list[Event], floor: float, ids: float, distinct: float) -> dict[str, float]:
    def of_kind(*kinds: str) -> list[Event]:
        return [event for event in events if event["event"] in kinds]

    def total(counter: str, among: list[Event]) -> int:
        return sum(event[counter] for event in among)

    kernels = of_kind("kernel")
    ours = [kernel for kernel in kernels if "hotrow::" in kernel["name"]]
    sums = [kernel for kernel in ours if "sum_slices" in kernel["name"]]
    sectors = total("distinct_sectors_read", kernels) + total("distinct_sectors_written", kernels)
    threads = sum(math.prod(kernel["grid"]) * math.prod(kernel["block"]) for kernel in sums)
    return {
        TRAFFIC: (sectors * SECTOR_BYTES + total("bytes", of_kind("copy", "memset"))) / floor,
        LAUNCHES: len(kernels),
        COPIED: (total("bytes", of_kind("copy")) + total("host_bytes_read", kernels)) / 1000,
        INSTRUCTIONS: total("warp_instructions", kernels) / ids,
        UPDATE: total("warp_instructions", sums) / ids,
        WARPS: threads / WARP_THREADS / distinct,
        REGISTERS: max(sums, key=lambda kernel: kernel["warp_instructions"])["registers"],
        WAITS: len(of_kind("sync")),
        ALLOCATIONS: len(of_kind("malloc")),
        LOCAL: total("local_bytes", ours),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stats", type=Path, help="written by the simulator")
    parser.add_argument("cases", type=Path, help="printed by gpu_steps")
    arguments = parser.parse_args()
    by_case = defaultdict(list)
    for line in arguments.stats.read_text().splitlines():
        event = json.loads(line)
        by_case[event["region"]].append(event)
    rows = {}
    for line in arguments.cases.read_text().splitlines():
        case, *sizes = line.split("\t")
        rows[case] = summarise(by_case[case], *map(float, sizes))

    columns = next(iter(rows.values()))
    print(f"| Case | {' | '.join(columns)} |\n{'|---' * (1 + len(columns))}|")
    for case, counts in rows.items():
        cells = (f"{count:.0f}" if count >= 10 else f"{count:.3g}" for count in counts.values())
        print(f"| {case} | {' | '.join(cells)} |")
    excesses = [
        f"{case}: '{name}' is above {bound}"
        for case in rows | BOUNDS
        for name, bound in (EVERY_CASE | BOUNDS.get(case, {})).items()
        if rows[case][name] > bound
    ]
    if excesses:
        sys.exit("\n".join(excesses))


if __name__ == "__main__":
    main()
