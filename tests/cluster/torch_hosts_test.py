"""Shards inside PyTorch's workers, on two hosts and with no process group."""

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
    assert "direct+ucx:tcp/eth0 [-5.0]" in network.log()
