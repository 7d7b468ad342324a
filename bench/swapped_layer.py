"""Times a DLRM's training steps on one CPU thread, with nn.Embedding and with hotrow's in turn.

PyTorch's gets sparse gradients, and ids that have been numbered from 0 beforehand.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import dlrm
import torch
from torch import nn

import hotrow


def seconds_for(
    embedding: nn.Module, sparse: torch.optim.Optimizer, batches: list[dlrm.Clicks]
) -> float:
    model = dlrm.DLRM(embedding)
    dense = torch.optim.Adam([*model.bottom.parameters(), *model.top.parameters()], lr=0.005)
    start = time.perf_counter()
    for batch in batches:
        model.zero_grad()
        logits = model(batch.numbers, batch.ids)
        nn.functional.binary_cross_entropy_with_logits(logits, batch.labels).backward()
        dense.step()
        sparse.step()
    return time.perf_counter() - start


def plain(rows: int, batches: list[dlrm.Clicks]) -> float:
    embedding = nn.Embedding(rows, dlrm.DIM, sparse=True)
    nn.init.normal_(embedding.weight, std=0.01)
    return seconds_for(embedding, torch.optim.Adagrad(embedding.parameters(), lr=0.05), batches)


def swapped(client: hotrow.Client, batches: list[dlrm.Clicks]) -> float:
    embedding = hotrow.torch.Embedding(client, "t", dlrm.DIM, initializer=hotrow.Normal(0, 0.01))
    sparse = hotrow.torch.SparseOptimizer(embedding, hotrow.Adagrad(lr=0.05))
    return seconds_for(embedding, sparse, batches)


def embedded(rows: int, batches: list[dlrm.Clicks]) -> float:
    with hotrow.connect(device="cpu", threads=1) as client:
        return swapped(client, batches)


def on_a_server(rows: int, batches: list[dlrm.Clicks]) -> float:
    with hotrow.local_cluster(device="cpu", threads=1) as cluster:
        return swapped(cluster.connect(), batches)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=Path, help="a Criteo log; by default, generated clicks")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--steps", type=int, default=120, help="at most, in each pass")
    parser.add_argument("--passes", type=int, default=7)
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.sparse.check_sparse_tensor_invariants.disable()

    samples = options.steps * options.batch_size
    clicks = dlrm.read_criteo(options.train) if options.train else dlrm.generate(samples, seed=1)
    distinct, clicks.ids = clicks.ids.unique(return_inverse=True)
    samples = min(samples, len(clicks.labels))
    batches = [clicks.take(some, "cpu") for some in torch.arange(samples).split(options.batch_size)]

    runs: list[Callable[[int, list[dlrm.Clicks]], float]] = [plain, embedded, on_a_server]
    passes = [[run(len(distinct), batches) for run in runs] for _ in range(options.passes)]
    for place, run in enumerate(runs):
        rate = samples / statistics.median(times[place] for times in passes)
        ratios = sorted(times[0] / times[place] for times in passes)
        print(
            f"{run.__name__:12} {rate:9,.0f} samples/s  {statistics.median(ratios):.2f} times plain"
            f" ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        )


if __name__ == "__main__":
    main()
