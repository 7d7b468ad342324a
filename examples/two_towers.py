"""Trains a two-tower retrieval model on generated users, and measures its recall over all items.

python examples/two_towers.py
hotrow launch --servers 2 --workers 1 -- python examples/two_towers.py
"""

import argparse
import json

import torch
from torch import Tensor, nn

import hotrow
from hotrow.torch import EmbeddingBagCollection, EmbeddingBagConfig

DIM = 32
ITEMS = 2000
GENRES = 50
BATCH = 256

Features = dict[str, Tensor]


def items_of(genres: Tensor) -> Tensor:
    """Draws an item of each genre. The model is never told an item's genre."""
    return genres + GENRES * torch.randint_like(genres, ITEMS // GENRES)


def generate(device: str) -> Features:
    """Each user keeps to one genre, and has five items in their history and one more to come."""
    genres = torch.randint(GENRES, (BATCH,), device=device)
    history = items_of(genres[:, None].repeat(1, 5))
    return {"country": torch.randint_like(genres, 20), "history": history, "item": items_of(genres)}


class TwoTowers(nn.Module):
    def __init__(self, client: hotrow.Client) -> None:
        super().__init__()
        small = hotrow.Normal(stddev=0.1)
        tables = [
            EmbeddingBagConfig("countries", 8, ["country"], initializer=small),
            EmbeddingBagConfig("items", DIM, ["history", "item"], "mean", initializer=small),
        ]
        self.embeddings = EmbeddingBagCollection(client, tables)
        self.user = nn.Sequential(nn.Linear(8 + DIM, 64), nn.ReLU(), nn.Linear(64, DIM))
        self.item = nn.Linear(DIM, DIM)

    def forward(self, features: Features) -> tuple[Tensor, Tensor]:
        pooled = self.embeddings(features)
        users = self.user(torch.cat([pooled["country"], pooled["history"]], dim=1))
        return users, self.item(pooled["item"])

    def all_items(self, device: str) -> Tensor:
        ids = torch.arange(ITEMS, device=device)[:, None]
        vectors: Tensor = self.item(self.embeddings.embedding_bags["items"](ids))
        return vectors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    torch.manual_seed(0)
    with hotrow.torch.connect(device="cuda" if torch.cuda.is_available() else "cpu") as client:
        model = TwoTowers(client).to(client.device)
        optimizer = hotrow.torch.CombinedOptimizer(
            torch.optim.Adam(model.parameters(), lr=0.01),
            hotrow.torch.SparseOptimizer(model, hotrow.Adagrad(lr=0.1)),
        )
        batch = generate(client.device)
        for _ in range(options.steps):
            users, items = model(batch)
            batch = generate(client.device)
            model.embeddings.prefetch(batch)  # With servers, it is routed during this step.
            # The other users' items are the negatives.
            loss = -(users @ items.T).log_softmax(1).diagonal().mean()
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()

        with torch.no_grad():
            users, _ = model.eval()(batch)
            best = (users @ model.all_items(client.device).T).topk(50).indices
        print(
            json.dumps({"recall@50": float((best == batch["item"][:, None]).any(1).float().mean())})
        )


if __name__ == "__main__":
    main()
