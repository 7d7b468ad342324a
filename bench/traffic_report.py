"""Sums the simulator's counters for each case of gpu_steps, and prints them as a table."""

import argparse
import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

SECTOR_BYTES = 32
COLUMNS = (
    "Case",
    "Traffic / floor",
    "Launches",
    "Longest warp of ours, in instructions",
    "Allocations",
    "Host waits",
    "Local memory bytes",
)
# The host waits for the messages of a remote step, and for steps that it has queued far ahead.
MAY_WAIT = ("remote", "20 steps")

Event = dict[str, Any]


def summarise(events: list[Event], floor_bytes: float) -> list[object]:
    def of_kind(*kinds: str) -> list[Event]:
        return [event for event in events if event["event"] in kinds]

    kernels = of_kind("kernel")
    ours = [kernel for kernel in kernels if "hotrow::" in kernel["name"]]
    sectors = sum(k["distinct_sectors_read"] + k["distinct_sectors_written"] for k in kernels)
    moved = sectors * SECTOR_BYTES + sum(event["bytes"] for event in of_kind("copy", "memset"))
    return [
        f"{moved / floor_bytes:.2f}",
        len(kernels),
        max(kernel["max_warp_instructions"] for kernel in ours),
        len(of_kind("malloc")),
        len(of_kind("sync")),
        sum(kernel["local_bytes"] for kernel in ours),
    ]


def print_row(cells: list[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stats", type=Path, help="written by the simulator")
    parser.add_argument("floors", type=Path, help="printed by gpu_steps")
    arguments = parser.parse_args()
    by_case = defaultdict(list)
    for line in arguments.stats.read_text().splitlines():
        event = json.loads(line)
        by_case[event["region"]].append(event)
    print_row(list(COLUMNS))
    print("|---" * len(COLUMNS) + "|")
    wasteful = []
    for line in arguments.floors.read_text().splitlines():
        case, floor_bytes = line.split("\t")
        cells = summarise(by_case[case], float(floor_bytes))
        print_row([case, *cells])
        *_, allocations, waits, local_bytes = cells
        if allocations or local_bytes or (waits and not case.startswith(MAY_WAIT)):
            wasteful.append(case)
    if wasteful:
        sys.exit(f"a steady step allocates, waits or uses local memory in: {'; '.join(wasteful)}")


if __name__ == "__main__":
    main()
