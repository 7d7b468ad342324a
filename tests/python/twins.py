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
    if hasattr(module, "table"):
        return module.table.read(torch.arange(count))
    return module.weight.detach()


class Model(nn.Module):
    """With no client, it is the plain one. Its optimizers are `dense` and `sparse`."""

    def __init__(self, client=None, name=None, optimizer="Adagrad", is_sparse=True):
        super().__init__()
        torch.manual_seed(0)
        rows = torch.randn(IDS, DIM)
        self.top = nn.Linear(DIM, 1)
        ours, theirs = OPTIMIZERS[optimizer]
        if client is None:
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


def batch(number, samples=6):
    return torch.randint(IDS, (samples, 3), generator=torch.Generator().manual_seed(number))


def python(*arguments, cwd):
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=500
    )


def torchrun(ranks, *arguments, cwd):
    flags = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    return python("-m", "torch.distributed.run", *flags, *arguments, cwd=cwd)
