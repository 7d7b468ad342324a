"""Times TorchRec's DLRM_DCN on the CPU, with the layers and bags of a config of `hotrow train`.

Its tables are fused with Adagrad, and its batches are drawn beforehand as ours are: the first id
of a bag is log-uniform, and decides the others.
"""

import argparse
import time
from pathlib import Path

import tomllib
import torch
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.models.dlrm import DLRM_DCN
from torchrec.modules.fused_embedding_modules import fuse_embedding_optimizer
from workload import report

NUMBERS = 13


def draw_ids(names: list[str], sizes: list[int], bags: list[int], batch: int) -> KeyedJaggedTensor:
    values = []
    for size, bag in zip(sizes, bags, strict=True):
        first = ((size + 1) ** torch.rand(batch, 1, dtype=torch.float64)).long() - 1
        values.append(((first + (first * 7919 + 104729) * torch.arange(bag)) % size).flatten())
    lengths = torch.tensor(bags, dtype=torch.int32).repeat_interleave(batch)
    return KeyedJaggedTensor.from_lengths_sync(names, torch.cat(values), lengths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    for name in ("--most-ids", "--batch-size", "--generate"):
        parser.add_argument(name, type=int, required=True)
    arguments = parser.parse_args()
    config = tomllib.loads(arguments.config.read_text())
    layers, rates, batch = config["model"], config["training"], arguments.batch_size
    sizes = [min(size, arguments.most_ids) for size in config["data"]["id-counts"]]
    names = [f"c{number}" for number in range(len(sizes))]
    tables = [
        EmbeddingBagConfig(size, layers["dim"], name, feature_names=[name])
        for size, name in zip(sizes, names, strict=True)
    ]
    model = DLRM_DCN(
        EmbeddingBagCollection(tables, device=torch.device("meta")),
        NUMBERS,
        layers["bottom"],
        [*layers["top"], 1],
        layers["cross-layers"],
        layers["cross-rank"],
    )
    dense = [each for name, each in model.named_parameters() if not name.startswith("sparse_arch")]
    fuse_embedding_optimizer(model, torch.optim.Adagrad, {"lr": rates["lr"]}, torch.device("cpu"))
    optimizer = torch.optim.Adagrad(dense, rates["dense-lr"], fused=True)

    def step(ids: KeyedJaggedTensor) -> None:
        optimizer.zero_grad()
        logits = model(numbers, ids)
        torch.nn.functional.binary_cross_entropy_with_logits(logits, labels).backward()
        optimizer.step()

    numbers, labels = torch.rand(batch, NUMBERS), torch.rand(batch, 1).round()
    batches = [
        draw_ids(names, sizes, config["data"]["bag-sizes"], batch)
        for _ in range(arguments.generate // batch)
    ]
    step(batches[0])
    start = time.perf_counter()
    for ids in batches:
        step(ids)
    report({"torchrec": len(batches) * batch / (time.perf_counter() - start)})


if __name__ == "__main__":
    main()
