"""Trains examples/sasrec.py's model with nn.Embedding, from the same weights and random numbers."""

import json

import sasrec
import torch
from torch import Tensor, nn

import hotrow
from hotrow.torch import JaggedRows


class PlainCollection(nn.Module):
    """`items` are all the ids, in sorted order."""

    def __init__(self, items: Tensor) -> None:
        super().__init__()
        self.ids = items
        with hotrow.connect(device="cpu") as client:
            rows = client.table("items", sasrec.DIM, initializer=sasrec.INITIALIZER).pull(items)
        self.rows = nn.Embedding.from_pretrained(rows, freeze=False, sparse=True)

    def forward(self, features: dict[str, Tensor]) -> dict[str, JaggedRows]:
        (ids, offsets), candidates = features["history"], features["candidates"]
        return {
            name: JaggedRows(self.rows(torch.searchsorted(self.ids, own)), offsets)
            for name, own in (("history", ids), ("candidates", candidates))
        }


def main() -> None:
    options = sasrec.parse_options()
    users, items = sasrec.load(options.data)
    model = sasrec.SASRec(PlainCollection(items))
    sparse = torch.optim.SparseAdam(model.items.parameters(), sasrec.RATE)
    sasrec.train(model, sparse, users, items, options.epochs)
    print(json.dumps(sasrec.score(model, users, items)))


if __name__ == "__main__":
    main()
