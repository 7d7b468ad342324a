"""The same model twice: in plain PyTorch, and with its table in hotrow. And running scripts."""

import functools
import os
import subprocess
import sys

import torch
from torch import nn

import hotrow

IDS, DIM = 30, 4

# Ours, and PyTorch's.
OPTIMIZERS = {
    "SGD": (hotrow.SGD(lr=0.1), torch.optim.SGD),
    "Adagrad": (hotrow.Adagrad(lr=0.1), torch.optim.Adagrad),
    "SparseAdam": (hotrow.Adam(lr=0.1), torch.optim.SparseAdam),
}

assert_close = functools.partial(torch.testing.assert_close, rtol=1e-4, atol=2e-5)
torch.sparse.check_sparse_tensor_invariants.disable()


def rows_of(module, count=IDS):
    """On the host."""
    if hasattr(module, "table"):
        return module.table.read(torch.arange(count))
    return module.weight.detach().cpu()


class Model(nn.Module):
    """With no name for its table, it is the plain one. Either is on the client's device.

    Its optimizers are `dense` and `sparse`.
    """

    def __init__(self, client, name=None, optimizer="Adagrad", is_sparse=True):
        super().__init__()
        self.device = torch.device(client.device)
        torch.manual_seed(0)
        rows = torch.randn(IDS, DIM).to(self.device)
        self.top = nn.Linear(DIM, 1).to(self.device)
        ours, theirs = OPTIMIZERS[optimizer]
        if name is None:
            self.bag = nn.EmbeddingBag.from_pretrained(rows, freeze=False, sparse=is_sparse)
            self.dense = torch.optim.SGD(self.top.parameters(), lr=0.1)
            self.sparse = theirs(self.bag.parameters(), lr=0.1)
        else:
            self.bag = hotrow.torch.EmbeddingBag.from_pretrained(client, name, rows, freeze=False)
            self.dense = torch.optim.SGD(self.parameters(), lr=0.1)
            self.sparse = hotrow.torch.SparseOptimizer(self, ours)

    def forward(self, ids):
        """The loss."""
        return (self.top(self.bag(ids)) - ids[:, :1] % 2).square().mean()

    def step(self):
        self.dense.step()
        self.sparse.step()
        self.zero_grad()

    def state(self):
        return rows_of(self.bag), self.top.weight.detach(), self.top.bias.detach()

    def batch(self, number, samples=6):
        return batch(number, samples).to(self.device)


class Net(nn.Module):
    """A table of words and a collection of two more. With no client, it is the plain one."""

    def __init__(self, client=None, prefix="", is_new=True):
        super().__init__()
        torch.manual_seed(0)
        self.prefix = prefix
        self.words = nn.Embedding(IDS, DIM)
        self.bags = nn.ModuleList(nn.EmbeddingBag(IDS, DIM, mode="sum") for _ in "ab")
        self.top = nn.Linear(3 * DIM, 1)
        if client is None:
            return
        plain = [self.words, *self.bags]
        configs = [hotrow.torch.EmbeddingBagConfig(prefix + name, DIM, [name]) for name in "ab"]
        self.words = hotrow.torch.Embedding(client, prefix + "words", DIM)
        self.bags = hotrow.torch.EmbeddingBagCollection(client, configs)
        # The modules' names must not depend on the tables', so that state dicts fit other Nets.
        self.bags.embedding_bags = nn.ModuleList(self.bags.embedding_bags.values())
        for ours, theirs in zip([self.words, *self.bags.embedding_bags], plain, strict=True):
            if is_new:
                ours.load_state_dict({"ids": torch.arange(IDS), "rows": theirs.weight.detach()})

    def forward(self, ids):
        """The loss."""
        if isinstance(self.bags, nn.ModuleList):
            pooled = [self.bags[0](ids), self.bags[1](ids[:, 1:])]
        else:
            pooled = [self.bags({"a": ids, "b": ids[:, 1:]}).values()]
        scores = self.top(torch.cat([self.words(ids[:, 0]), *pooled], dim=1))
        return (scores.float() - ids[:, :1] % 2).square().mean()

    def optimizer(self):
        if isinstance(self.bags, nn.ModuleList):
            return torch.optim.Adagrad(self.parameters(), lr=0.1, initial_accumulator_value=1)
        dense = torch.optim.Adagrad(self.parameters(), lr=0.1, initial_accumulator_value=1)
        sparse = hotrow.Adagrad(lr=0.1, initial_accumulator_value=1)
        return hotrow.torch.CombinedOptimizer(dense, hotrow.torch.SparseOptimizer(self, sparse))


def batch(number, samples=6):
    return torch.randint(IDS, (samples, 3), generator=torch.Generator().manual_seed(number))


def environment_for(device):
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    return {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", **hidden}


def python(*arguments, cwd, device="cpu"):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=environment_for(device), capture_output=True, text=True, timeout=500
    )


def torchrun(ranks, *arguments, cwd, device="cpu"):
    flags = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    return python("-m", "torch.distributed.run", *flags, *arguments, cwd=cwd, device=device)
