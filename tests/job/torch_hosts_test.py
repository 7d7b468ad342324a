"""Shards inside PyTorch's workers, on two hosts."""

import sys

import pytest
from hosts import PATIENCE, Network

WORKER = """
import hotrow, torch

client = hotrow.torch.connect(device="cpu")
embedding = hotrow.torch.Embedding(client, "t", 1, initializer=hotrow.Zeros())
optimizer = hotrow.torch.SparseOptimizer(embedding, hotrow.SGD(lr=2))
for step in range(1 + 3 * client.rank):
    embedding(torch.arange(20)).sum().backward()
    optimizer.step()
if client.rank == 1:
    print(client.transport, embedding.eval()(torch.arange(20)).unique().tolist())
"""


def test_a_worker_that_is_done_leaves_and_keeps_its_shard_up(tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    with Network(2, tmp_path) as network:
        torchrun = network.torchrun(nodes=2)
        nodes = [
            network.start(1 + n, [*torchrun, f"--node-rank={n}", tmp_path / "worker.py"])
            for n in range(2)
        ]
        assert [node.wait(PATIENCE) for node in nodes] == [0, 0], network.log()
    assert "direct+socket [-5.0]" in network.log()


GATHERING_WORKER = """
import os, time
import hotrow, torch
from hotrow.torch._workers import _gloo_group, gather_whole

# The job's own group is given an interface, as NCCL's would be, and hotrow's is left to find one.
os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
torch.distributed.init_process_group("gloo")
client = hotrow.torch.connect(device="cpu", interface="eth0", timeout=12)
if os.environ["RANK"] in os.environ["LOOPBACK_RANKS"]:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
values = [bytes([rank]) * (3 << 20) for rank in range(2)]
for most_seconds in 8, 2.5:
    start = time.monotonic()
    assert gather_whole(client, client.all_gather, values[client.rank]) == values
    assert time.monotonic() - start < most_seconds
assert (_gloo_group(client, client.all_gather) is None) == bool(os.environ["LOOPBACK_RANKS"])
"""


@pytest.mark.parametrize("on_loopback", ["", "0,1"])
def test_large_values_are_gathered_whether_or_not_gloo_listens_on_loopback(tmp_path, on_loopback):
    (tmp_path / "worker.py").write_text(GATHERING_WORKER)
    with Network(2, tmp_path) as network:
        job = {"WORLD_SIZE": "2", "MASTER_ADDR": network.address(1), "MASTER_PORT": "7000"}
        command = [sys.executable, tmp_path / "worker.py"]
        ranks = [
            network.start(1 + n, command, RANK=str(n), LOOPBACK_RANKS=on_loopback, **job)
            for n in range(2)
        ]
        assert [rank.wait(PATIENCE) for rank in ranks] == [0, 0], network.log()
