"""Times a step of 10 tables of 1.68 million rows at dim 128 on a GPU, beside PyTorch and FBGEMM."""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
from pathlib import Path

TABLES = 10
ROWS = 1_677_722
BATCH = 104_857
DIM = 128
TIMEOUT_SECONDS = 600

# Milliseconds per step on an H100 SXM, as published with NVIDIA's DynamicEmb.
PUBLISHED = {
    "sgd": {"FBGEMM": 0.96, "DynamicEmb": 1.58},
    "adam": {"FBGEMM": 1.35, "DynamicEmb": 1.84},
}


def figures_of(command: list[object]) -> dict[str, float]:
    words = [str(word) for word in command]
    done = subprocess.run(words, stdout=subprocess.PIPE, timeout=TIMEOUT_SECONDS, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed")
    figures: dict[str, float] = json.loads(done.stdout.splitlines()[-1])
    return figures


def measure(arguments: argparse.Namespace, optimizer: str, batches: Path) -> dict[str, float]:
    """Milliseconds per step, by contender."""
    rows, batch = ROWS // arguments.scale, BATCH // arguments.scale
    case: list[object] = ["--tables", TABLES, "--rows", rows, "--batch-size", batch, "--dim", DIM]
    case += ["--optimizer", optimizer, "--device", arguments.device]
    ours = figures_of([arguments.hotrow, "bench", "--json", "--write-batches", batches, *case])
    rates = {"hotrow": ours["ids_per_second"]}
    if importlib.util.find_spec("torch"):
        peers = Path(__file__).with_name("torch_peers.py")
        rates |= figures_of([sys.executable, peers, batches, *case])
    else:
        print("PyTorch is not installed, so hotrow runs alone", file=sys.stderr)
    return {name: 1e3 * TABLES * batch / rate for name, rate in rates.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hotrow", type=Path, help="the program")
    parser.add_argument(
        "--scale",
        type=int,
        choices=range(1, BATCH),
        metavar="N",
        default=1,
        help="divide the rows and the batch by this",
    )
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    rows, batch = ROWS // arguments.scale, BATCH // arguments.scale
    print(f"{TABLES} tables of {rows:,} rows at dim {DIM}, with {TABLES * batch:,} ids in a step.")
    if not importlib.util.find_spec("fbgemm_gpu"):
        print("FBGEMM is not installed, so it was not measured.")
    print("\n| Optimizer | Contender | Milliseconds per step | Over hotrow's |\n|---|---|---|---|")
    for optimizer, published in PUBLISHED.items():
        with tempfile.TemporaryDirectory() as folder:
            times = measure(arguments, optimizer, Path(folder) / "batches.bin")
        if arguments.scale == 1:
            times |= {f"{name}, published for an H100": ms for name, ms in published.items()}
        for name, ms in times.items():
            print(f"| {optimizer} | {name} | {ms:.3f} | {ms / times['hotrow']:.2f} |", flush=True)


if __name__ == "__main__":
    main()
