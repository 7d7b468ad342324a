"""Run by torchrun with four ranks. It counts the bytes that unscaling and clipping bring to each.

All four train, and then two of them. Each writes its records to a file, by the name of the case.
"""

import collections
import json
import os
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn

import hotrow
from hotrow.torch import _store, _workers

DIM, TABLES = 16, 2
FEW_IDS, MANY_IDS = 100, 5000

received = collections.Counter()


class CountedGroup:
    """A Gloo group that counts what it receives, and has no collective that could bring more."""

    def __init__(self, *arguments):
        self._group = _store.new_gloo_group(*arguments)
        self.barrier, self.send = self._group.barrier, self._group.send

    def recv(self, tensors, *arguments):
        received["gloo"] += tensors[0].nbytes
        return self._group.recv(tensors, *arguments)


def counted(gather):
    def counting(client, value):
        values = gather(client, value)
        received["shard 0"] += sum(map(len, values))
        return values

    return counting


def train(client, name, count):
    """Takes one step. Half of a rank's ids are also the next rank's, and all have one stride."""
    tables = nn.ModuleList(
        hotrow.torch.Embedding(client, f"{name}{number}", DIM, initializer=hotrow.Zeros())
        for number in range(TABLES)
    )
    optimizer = hotrow.torch.SparseOptimizer(tables, hotrow.SGD(lr=1))
    scaler = torch.amp.GradScaler("cpu")
    ids = (torch.arange(count) + client.rank * count // 2) * 1024
    slopes = torch.randn(count, DIM, generator=torch.Generator().manual_seed(client.rank))
    scaler.scale(sum((table(ids) * slopes).sum() for table in tables)).backward()
    received.clear()
    scaler.unscale_(optimizer)
    norm = nn.utils.clip_grad_norm_(tables.parameters(), 1)
    scaler.step(optimizer)
    return {**received, "norm": norm.item(), "rows": tables[0].eval()(ids[:FEW_IDS]).tolist()}


def main():
    rank, records = int(os.environ["RANK"]), {}
    _workers.new_gloo_group = CountedGroup
    hotrow.Client.gather_in_step = counted(hotrow.Client.gather_in_step)
    hotrow.Client.all_gather = counted(hotrow.Client.all_gather)
    for workers in [each for each in (4, 2) if rank < each]:
        os.environ["LOCAL_WORLD_SIZE"] = str(workers)
        store = dist.FileStore(f"store{workers}")
        dist.init_process_group("gloo", store=store, rank=rank, world_size=workers)
        with hotrow.torch.connect(device="cpu") as client:
            train(client, "first", FEW_IDS)  # It forms the Gloo group.
            records[f"{workers} few"] = train(client, "few", FEW_IDS)
            records[f"{workers} many"] = train(client, "many", MANY_IDS)
            with mock.patch.object(_workers, "has_process_group", lambda: False):
                records[f"{workers} no group"] = train(client, "alone", MANY_IDS)
        dist.destroy_process_group()
    Path(f"records{rank}.json").write_text(json.dumps(records))


if __name__ == "__main__":
    main()
