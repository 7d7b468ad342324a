"""Process groups that take no tensor from the host, as those with only NCCL."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.join import Join
from twins import Model, assert_close, torchrun

import hotrow
from hotrow.torch._workers import _exchange_over

# It stands in for NCCL where there is no GPU.
WITHOUT_HOST = "cuda:gloo"

CLIPPING_JOB = f"""
import hotrow, sys, torch

torch.distributed.init_process_group("{WITHOUT_HOST}")
for servers in (None, sys.argv[1]):
    # The client's ranks need not be in the order of PyTorch's.
    options = {{"rank": 1 - torch.distributed.get_rank()}} if servers else {{}}
    with hotrow.torch.connect(servers, device="cpu", **options) as client:
        rows = torch.full((10_000, 64), float(client.rank))
        embedding = hotrow.torch.Embedding.from_pretrained(client, "t", rows, freeze=False)
        optimizer = hotrow.torch.SparseOptimizer(embedding, hotrow.SGD())
        (embedding(torch.arange(10_000)).sum() * client.rank).backward()
        norm = torch.nn.utils.clip_grad_norm_(embedding.parameters(), 1)
        torch.testing.assert_close(norm.item(), 400.0, rtol=1e-2, atol=0)
        optimizer.step()
        large = hotrow.torch._workers.on_first_rank(client, lambda progress: "x" * 2**21)
        assert large == "x" * 2**21
"""


@contextlib.contextmanager
def group_of_one(backend):
    dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    try:
        yield
    finally:
        dist.destroy_process_group()


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")


def test_large_gradients_are_clipped_with_hosted_shards_and_with_servers(tmp_path):
    (tmp_path / "job.py").write_text(CLIPPING_JOB)
    with hotrow.local_cluster(device="cpu") as cluster:
        done = torchrun(2, "job.py", cluster.addresses[0], cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_an_exchange_names_the_worker_that_stalls():
    store = dist.HashStore()
    with ThreadPoolExecutor(2) as pool:
        groups = list(
            pool.map(
                lambda rank: dist.ProcessGroupGloo(store, rank, 2, timedelta(seconds=2)), [0, 1]
            )
        )
    with pytest.raises(hotrow.Unavailable, match="worker 1 has died or stalled"):
        _exchange_over(groups[0], 0, [b"a", b"b"])


@pytest.mark.parametrize(
    ("backend", "client_device", "module_device", "expected"),
    [
        ("gloo", "cuda:1", "cuda:1", "cpu"),
        ("cpu:gloo,cuda:gloo", "cuda:1", "cuda:1", "cpu"),
        (WITHOUT_HOST, "cuda:1", "cpu", "cuda:1"),
        (WITHOUT_HOST, "cpu", "cuda:2", "cuda:2"),
        (WITHOUT_HOST, "cpu", "cpu", "cuda"),
    ],
)
def test_join_counts_on_a_device_that_the_group_takes(
    embedded, backend, client_device, module_device, expected
):
    model = Model(embedded, "t")
    embedded.device = client_device
    vars(model.bag)["trainable"] = SimpleNamespace(device=torch.device(module_device))
    with group_of_one(backend):
        assert model.sparse.join_device == torch.device(expected)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize("backend", [None, "nccl", "cuda:nccl"])
def test_join_and_ddp_run_over_nccl_on_one_gpu(embedded, backend):
    ours, plain = Model(embedded, "t"), Model(embedded, is_sparse=False)
    with group_of_one(backend):
        for model in (ours, plain):
            with Join([ours.sparse]) if model is ours else contextlib.nullcontext():
                model(model.batch(0)).backward()
                model.step()
            ddp = nn.parallel.DistributedDataParallel(model)
            with ddp.join():
                for step in range(1, 4):
                    ddp(model.batch(step)).backward()
                    model.step()
    assert_close(ours.state(), plain.state())
