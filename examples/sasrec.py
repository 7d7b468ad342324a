"""Trains SASRec, which predicts a user's next item, and ranks all items for each user's last.

    python examples/sasrec.py [--data FILE] [--epochs N]

Each line of the file has a user, and then their items in order, as whole numbers.
"""

import argparse
import gzip
import json
from pathlib import Path

import torch
from torch import Tensor, nn

import hotrow

DIM = 64
LENGTH = 20
BATCH = 256
NEGATIVES = 512
RATE = 0.003
INITIALIZER = hotrow.Normal(stddev=0.02)


def read(path: Path) -> list[list[int]]:
    with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as file:
        users = [[int(word) for word in line.split()[1:]] for line in file]
    return [items for items in users if len(items) >= 4]


def generate(users: int) -> list[list[int]]:
    """Each user walks through 500 items in steps of one to three."""
    walks = torch.randint(500, (users, 1)) + torch.randint(1, 4, (users, 8)).cumsum(1)
    return (walks % 500).tolist()


def jagged(lists: list[list[int]], device: torch.device) -> tuple[Tensor, Tensor]:
    """Returns the last LENGTH ids of each list, end to end, and their offsets."""
    ids = torch.tensor([each for items in lists for each in items[-LENGTH:]], device=device)
    lengths = torch.tensor([0, *(len(items[-LENGTH:]) for items in lists)], device=device)
    return ids, lengths.cumsum(0)


class SASRec(nn.Module):
    def __init__(self, items: nn.Module) -> None:
        super().__init__()
        self.items = items
        self.positions = nn.Parameter(0.02 * torch.randn(LENGTH, DIM))
        self.entry = nn.Sequential(nn.LayerNorm(DIM), nn.Dropout(0.5))
        layer = nn.TransformerEncoderLayer(DIM, 2, 2 * DIM, 0.3, "gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, history: tuple[Tensor, Tensor], candidates: Tensor) -> tuple[Tensor, Tensor]:
        """Returns a state for each item of the histories, and a row for each candidate."""
        rows = self.items({"history": history, "candidates": candidates})  # one round trip
        steps = torch.arange(LENGTH, device=candidates.device)
        from_end = rows["history"].lengths()[:, None] - 1 - steps
        padded = rows["history"].to_padded_dense(LENGTH) + self.positions[from_end.clamp(min=0)]
        states = self.encoder(self.entry(padded), mask=steps[:, None] < steps, is_causal=True)
        return states[from_end >= 0], rows["candidates"].values()


def train(
    model: SASRec, sparse: torch.optim.Optimizer, users: list[list[int]], items: Tensor, epochs: int
) -> None:
    """A user's last two items are held out. The loss is a softmax over sampled items."""
    layers = [model.positions, *model.entry.parameters(), *model.encoder.parameters()]
    dense = torch.optim.Adam(layers, RATE)
    optimizer = hotrow.torch.CombinedOptimizer(dense, sparse)
    for _ in range(epochs):
        for numbers in torch.randperm(len(users)).split(BATCH):
            batch = [users[number][:-2] for number in numbers.tolist()]
            targets, _ = jagged([each[1:] for each in batch], items.device)
            negatives = items[torch.randint(len(items), (NEGATIVES,))]
            history = jagged([each[:-1] for each in batch], items.device)
            states, rows = model(history, torch.cat([targets, negatives]))
            right = (states * rows[:-NEGATIVES]).sum(1, keepdim=True)
            scores = torch.cat([right, states @ rows[-NEGATIVES:].T], dim=1)
            optimizer.zero_grad()
            torch.autograd.backward(-scores.log_softmax(1)[:, 0].mean())
            optimizer.step()


@torch.no_grad()
def score(model: SASRec, users: list[list[int]], items: Tensor) -> dict[str, float]:
    """`items` are sorted. Those that a user has had already are not ranked."""
    model.eval()
    ranks = []
    for first in range(0, len(users), BATCH):
        batch = users[first : first + BATCH]
        history = jagged([each[:-1] for each in batch], items.device)
        states, rows = model(history, items)
        for own, scores in zip(batch, states[history[1][1:] - 1] @ rows.T, strict=True):
            places = torch.searchsorted(items, torch.tensor(own, device=items.device))
            last = scores[places[-1]].clone()
            ranks.append(int((scores.index_fill(0, places, -torch.inf) >= last).sum()))
    gains = (rank := torch.tensor(ranks)).lt(10) / (rank + 2).log2()
    return {"hr@10": float(rank.lt(10).float().mean()), "ndcg@10": float(gains.mean())}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="by default, generated users")
    parser.add_argument("--epochs", type=int, default=30)
    return parser.parse_args()


def load(path: Path | None) -> tuple[list[list[int]], Tensor]:
    """Returns each user's items, and all the items in sorted order."""
    torch.manual_seed(0)
    users = read(path) if path else generate(2000)
    return users, torch.tensor(sorted({item for items in users for item in items}))


def main() -> None:
    options = parse_options()
    users, items = load(options.data)
    with hotrow.connect(device="cuda" if torch.cuda.is_available() else "cpu") as client:
        table = hotrow.torch.EmbeddingConfig("items", DIM, ["history", "candidates"], INITIALIZER)
        model = SASRec(hotrow.torch.EmbeddingCollection(client, [table])).to(client.device)
        sparse = hotrow.torch.SparseOptimizer(model, hotrow.Adam(lr=RATE))
        train(model, sparse, users, items.to(client.device), options.epochs)
        print(json.dumps(score(model, users, items.to(client.device))))


if __name__ == "__main__":
    main()
