"""Times the embedding layer as a PyTorch user runs it, beside TorchRec's fused collection.

A step is the forward pass from a KeyedJaggedTensor, the backward pass from a given gradient, and
Adagrad's update, on one thread. There are 26 features with one id for each sample.
"""

import gzip
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from cells import BUILD, TABLES, output_of
from matplotlib.figure import Figure
from torch import Tensor
from torchrec import EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.modules.fused_embedding_modules import FusedEmbeddingBagCollection

import hotrow

ROWS = 100_000
RATE = 0.01
DIMS = (16, 64)
BATCH_SIZES = (256, 1024, 4096, 16_384)
# The steps go round this many batches, or round as many as hold this many samples.
LEAST_BATCHES, LEAST_SAMPLES = 8, 32_768
NAMES = [f"C{number}" for number in range(TABLES)]

Step = Callable[[KeyedJaggedTensor], None]


def ids_of(sample: Path | None) -> Tensor:
    """Returns a Criteo log's ids, or else skewed ones, with a row for each feature."""
    if sample is None:
        return (ROWS ** torch.rand(TABLES, LEAST_SAMPLES)).long() - 1
    with gzip.open(sample, "rt") if sample.suffix == ".gz" else sample.open() as file:
        cells = [line.rstrip("\r\n").split("\t")[-TABLES:] for line in file]
    return torch.tensor([[int(cell or "0", 16) % ROWS for cell in line] for line in cells]).T


def median_seconds(step: Step, batches: list[KeyedJaggedTensor]) -> float:
    seconds = []
    for batch in batches:
        start = time.perf_counter()
        step(batch)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def compare_cell(ids: Tensor, dim: int, size: int, passes: int) -> dict[str, float]:
    """Returns the medians over the passes of our speed over each peer's, and of our step's time."""
    count = max(LEAST_BATCHES, LEAST_SAMPLES // size)
    drawn = torch.stack([ids[:, torch.randperm(ids.shape[1])[:size]] for _ in range(count)])
    if drawn.shape[2] != size:
        sys.exit(f"the sample has fewer than {size} lines")
    lengths = torch.ones(TABLES * size, dtype=torch.int32)
    batches = [
        KeyedJaggedTensor.from_lengths_sync(NAMES, each.flatten(), lengths) for each in drawn
    ]
    gradient = torch.full((size, TABLES * dim), 1e-3)
    configs = [EmbeddingBagConfig(ROWS, dim, name, feature_names=[name]) for name in NAMES]
    fused = FusedEmbeddingBagCollection(configs, torch.optim.Adagrad, {"lr": RATE})

    with hotrow.connect(device="cpu", threads=1) as client, tempfile.NamedTemporaryFile() as file:
        ours = hotrow.torch.EmbeddingBagCollection(client, configs)
        optimizer = hotrow.torch.SparseOptimizer(ours, hotrow.Adagrad(lr=RATE))

        def our_step(batch: KeyedJaggedTensor) -> None:
            optimizer.zero_grad()
            ours(batch).values().backward(gradient)
            optimizer.step()

        def their_step(batch: KeyedJaggedTensor) -> None:
            fused(batch).values().backward(gradient)

        drawn.numpy().tofile(file.name)
        native = [BUILD / "bin/layer_step", file.name, TABLES, size, dim, 2 * count]
        for step in (our_step, their_step):
            median_seconds(step, batches)
        runs = []
        for _ in range(passes):
            own, theirs = (median_seconds(step, 2 * batches) for step in (our_step, their_step))
            in_cpp = float(output_of(*native))
            runs.append({"TorchRec": theirs / own, "C++": in_cpp / own, "ms": 1000 * own})
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def plot(ratios: dict[int, list[float]], path: Path) -> None:
    figure = Figure(figsize=(7, 2.8), layout="constrained")
    axes = figure.subplots()
    places = range(len(BATCH_SIZES))
    for offset, (dim, heights) in zip((-0.2, 0.2), ratios.items(), strict=True):
        bars = axes.bar([place + offset for place in places], heights, 0.38, label=f"dim {dim}")
        axes.bar_label(bars, fmt="%.1f")
    axes.axhline(1, color="black", linewidth=1, label="TorchRec")
    axes.set_xticks(places, [f"{size:,}" for size in BATCH_SIZES])
    axes.set(xlabel="batch size", ylabel="speed over TorchRec's")
    axes.set_title("The embedding layer's step from PyTorch, on one CPU thread")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(y=0.12)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path)


def compare_layers(passes: int, sample: Path | None) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    ids = ids_of(sample)
    print(f"| Batch | {' | '.join(f'{size:,}' for size in BATCH_SIZES)} |")
    print("|---" * (1 + len(BATCH_SIZES)) + "|")
    ratios = {}
    for dim in DIMS:
        cells = [compare_cell(ids, dim, size, passes) for size in BATCH_SIZES]
        ratios[dim] = [cell["TorchRec"] for cell in cells]
        titles = {"TorchRec": "Speed over TorchRec", "C++": "Over our C++ step", "ms": "Our ms"}
        for name, title in titles.items():
            print(f"| {title}, dim {dim} | {' | '.join(f'{c[name]:.2f}' for c in cells)} |")
    print()
    plot(ratios, BUILD / "layer.png")
    print(f"The plot is in {BUILD / 'layer.png'}", file=sys.stderr)
