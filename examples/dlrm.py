"""Trains a DLRM whose embeddings are in hotrow, on a Criteo log or on generated clicks.

    python examples/dlrm.py [--train FILE --test FILE] [--checkpoint-dir DIR]
    torchrun --standalone --nproc-per-node 2 examples/dlrm.py

Under torchrun each worker holds a shard and a part of each batch, and DDP averages the rest.
"""

import argparse
import gzip
import json
import math
import os
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

import hotrow

NUMBERS = 13
FIELDS = 26
DIM = 16


@dataclass
class Clicks:
    labels: Tensor
    numbers: Tensor
    # Any int64 is an id, so there is no vocabulary: the field's number goes in the high bits.
    ids: Tensor

    def take(self, samples: Tensor, device: str) -> "Clicks":
        return Clicks(*(each[samples].to(device) for each in vars(self).values()))


def read_criteo(path: Path) -> Clicks:
    with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as file:
        lines = [line.rstrip("\r\n").split("\t") for line in file]
    numbers = [[math.log1p(max(float(x or 0), 0)) for x in line[1:-FIELDS]] for line in lines]
    ids = torch.tensor([[int(x, 16) if x else 2**32 for x in line[-FIELDS:]] for line in lines])
    labels = torch.tensor([float(line[0]) for line in lines])
    return Clicks(labels, torch.tensor(numbers), ids + (torch.arange(FIELDS) << 40))


def generate(samples: int, seed: int) -> Clicks:
    """Clicks that depend on the ids alone."""
    random = torch.Generator().manual_seed(seed)
    ids = (1000 ** torch.rand(samples, FIELDS, generator=random)).long()
    odds = torch.sin(ids[:, :4] * 12.9898).sum(1) * 1.5
    labels = torch.bernoulli(odds.sigmoid(), generator=random)
    numbers = torch.rand(samples, NUMBERS, generator=random)
    return Clicks(labels, numbers, ids + (torch.arange(FIELDS) << 40))


class DLRM(nn.Module):
    def __init__(self, embedding: nn.Module) -> None:
        super().__init__()
        self.embedding = embedding
        self.bottom = nn.Sequential(
            nn.Linear(NUMBERS, 64), nn.ReLU(), nn.Linear(64, DIM), nn.ReLU()
        )
        self.top = nn.Sequential(
            nn.Linear(DIM + math.comb(FIELDS + 1, 2), 128),
            nn.ReLU(),
            nn.Linear(128, 64),
            nn.ReLU(),
            nn.Linear(64, 1),
        )

    def forward(self, numbers: Tensor, ids: Tensor) -> Tensor:
        summary = self.bottom(numbers)
        vectors = torch.cat([summary[:, None], self.embedding(ids)], dim=1)
        first, second = torch.triu_indices(FIELDS + 1, FIELDS + 1, 1, device=ids.device)
        products = torch.bmm(vectors, vectors.transpose(1, 2)).flatten(1)
        pairs = products.index_select(1, first * (FIELDS + 1) + second)
        logits: Tensor = self.top(torch.cat([summary, pairs], dim=1))
        return logits[:, 0]


def area_under_curve(scores: Tensor, labels: Tensor) -> float:
    is_click = labels[scores.argsort()].double()
    pairs_in_order = (is_click * (1 - is_click).cumsum(0)).sum()
    return float(pairs_in_order / (is_click.sum() * (1 - is_click).sum()))


def train(client: hotrow.Client, clicks: Clicks, options: argparse.Namespace) -> nn.Module:
    torch.manual_seed(0)
    embedding = hotrow.torch.Embedding(client, "ids", DIM, initializer=hotrow.Normal(stddev=0.01))
    model = DLRM(embedding).to(client.device)
    replica = nn.parallel.DistributedDataParallel(model) if client.world_size > 1 else model
    dense = torch.optim.Adam(model.parameters(), lr=0.005)
    sparse = hotrow.torch.SparseOptimizer(model, hotrow.Adagrad(lr=0.05))

    state = {"model": model, "dense": dense, "sparse": sparse}
    folder = options.checkpoint_dir
    saved = hotrow.torch.resume(client, folder, state) if folder else None
    for epoch in range(saved["epochs"] if saved else 0, options.epochs):
        order = torch.randperm(len(clicks.labels), generator=torch.Generator().manual_seed(epoch))
        for samples in order.split(options.batch_size):
            batch = clicks.take(samples[client.rank :: client.world_size], client.device)
            logits = replica(batch.numbers, batch.ids)
            loss = binary_cross_entropy_with_logits(logits, batch.labels, reduction="sum")
            model.zero_grad()
            torch.autograd.backward(loss * client.world_size / len(samples))
            dense.step()
            sparse.step()
        if folder:
            hotrow.torch.save(
                client, folder, {**state, "epochs": epoch + 1}, step=epoch + 1, keep=2
            )
    return model


@torch.no_grad()
def score(model: nn.Module, clicks: Clicks, device: str) -> dict[str, float]:
    model.eval()
    batches = (clicks.take(some, device) for some in torch.arange(len(clicks.labels)).split(4096))
    logits = torch.cat([model(batch.numbers, batch.ids).cpu() for batch in batches])
    loss = binary_cross_entropy_with_logits(logits, clicks.labels)
    return {"test_auc": area_under_curve(logits, clicks.labels), "test_logloss": float(loss)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", type=Path)
    parser.add_argument("--test", type=Path)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=256, help="over all workers")
    parser.add_argument("--checkpoint-dir", type=Path, help="below the working folder")
    options = parser.parse_args()
    if (options.train is None) != (options.test is None):
        parser.error("give both --train and --test, or neither")

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        dist.init_process_group("nccl" if device == "cuda" else "gloo")
    with hotrow.torch.connect(device=device) as client:
        if device == "cuda":
            torch.cuda.set_device(client.device)
        clicks = read_criteo(options.train) if options.train else generate(16_000, seed=1)
        model = train(client, clicks, options)
        if client.rank == 0:
            clicks = read_criteo(options.test) if options.test else generate(4_000, seed=2)
            print(json.dumps({"workers": client.world_size, **score(model, clicks, client.device)}))
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
