"""How workers find each other's shards."""

import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch.distributed as dist
from twins import environment_for, torchrun

import hotrow
from hotrow.torch import _store, launch

PATIENCE = 300

# In the first attempt one worker fails, and the other's agent only sees the membership change.
RESTARTED_WORKER = """
import hotrow, json, os, pathlib, sys, time, torch
import torch.testing._internal.distributed.fake_pg

node = sys.argv[1]
client = hotrow.torch.connect(device="cpu", interface="lo")
table = client.table("t", 1, optimizer=hotrow.SGD(lr=2), initializer=hotrow.Zeros())
client.push({table: (range(20), torch.ones(20, 1) * client.rank)})
rows = table.pull(range(20))

# Like NCCL's, this group makes no connection until it is used.
store, rank, size = next(torch.distributed.rendezvous("env://"))
torch.distributed.init_process_group("fake", store=store, rank=rank, world_size=size)
time.sleep(client.rank == 0)  # The other rank at first finds only what the last attempt wrote.
grouped = hotrow.torch.connect(device="cpu", interface="lo")
assert hotrow.torch._workers.on_first_rank(grouped, lambda _: "x" * 2**21) == "x" * 2**21
client.barrier()
if not (started := pathlib.Path(f"started-{node}")).exists():
    started.touch()
    sys.exit(1) if node == "failing" else time.sleep(300)
result = {"restarts": os.environ["TORCHELASTIC_RESTART_COUNT"], "sum": float(rows.sum())}
pathlib.Path(f"result-{node}").write_text(json.dumps(result))
"""


def unused_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_workers_meet_again_after_a_restart_that_their_agents_count_differently(tmp_path):
    (tmp_path / "worker.py").write_text(RESTARTED_WORKER)
    command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--max-restarts=1"]
    command += ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{unused_port()}"]
    command += ["--local-addr=127.0.0.1"]
    environment = environment_for("cpu") | {"HOTROW_TOKEN": "the-secret-of-this-test"}
    with (tmp_path / "log").open("w") as log:
        agents = [
            subprocess.Popen(
                [*command, f"--rdzv-conf=is_host={node == 'steady'}", "worker.py", node],
                cwd=tmp_path,
                env=environment,
                stdout=log,
                stderr=log,
            )
            for node in ("steady", "failing")
        ]
    try:
        statuses = [agent.wait(PATIENCE) for agent in agents]
    finally:
        for agent in agents:
            agent.send_signal(signal.SIGTERM)
            agent.wait(PATIENCE)
    assert statuses == [0, 0], (tmp_path / "log").read_text()
    results = [json.loads(path.read_text()) for path in sorted(tmp_path.glob("result-*"))]
    assert results == [{"restarts": "1", "sum": -20}, {"restarts": "0", "sum": -20}]


# Rank 1 dies once, at the step that the first argument gives.
TRAINER = """
import hotrow, json, os, pathlib, sys, torch, urllib.request
from twins import Net, batch

torch.distributed.init_process_group("gloo")
metrics = None if os.environ.get("HOTROW_SERVERS") else "127.0.0.1:0"
client = hotrow.torch.connect(device="cpu", timeout=20, metrics=metrics)
net = Net()
net.words = hotrow.torch.Embedding(client, "words", 4)
ddp = torch.nn.parallel.DistributedDataParallel(net)
optimizer = hotrow.torch.CombinedOptimizer(
    torch.optim.Adam(net.parameters()), hotrow.torch.SparseOptimizer(net, hotrow.Adagrad(0.1))
)
state = {"model": ddp, "optimizer": optimizer}
saved = hotrow.torch.resume(client, "run", state)
restarts = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
for step in range(saved["step"] if saved else 0, 9):
    if client.rank == 1 and sys.argv[1:][restarts:][:1] == [str(step)]:
        os._exit(1)
    optimizer.zero_grad()
    ddp(batch(2 * step + client.rank)).backward()
    optimizer.step()
    if step % 4 == 3:
        hotrow.torch.save(client, "run", {**state, "step": step + 1}, step=step + 1)
client.barrier()
if metrics:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    page = opener.open(f"http://{client.metrics_address}/metrics", timeout=30).read().decode()
    assert f'hotrow_table_steps{{table="words",shard="{client.rank}"}} 9' in page
if client.rank == 0:
    print(json.dumps([restarts, net.words.table.digest(), net.top.weight.tolist()]))
client.barrier()
"""


def test_restarts_end_as_an_undisturbed_run_does_wherever_the_shards_are(tmp_path, monkeypatch):
    """One death comes before the first checkpoint, and one after it."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    # Otherwise PyTorch's own group would find the last attempt's addresses in the store.
    monkeypatch.setenv("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")
    (script := tmp_path / "trainer.py").write_text(TRAINER)

    def run(folder, *deaths):
        folder.mkdir(exist_ok=True)
        done = torchrun(2, "--max-restarts=2", script, *deaths, cwd=folder)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    _, *expected = run(tmp_path / "undisturbed")
    assert run(tmp_path / "in workers", 2, 6) == [2, *expected]
    (folder := tmp_path / "on servers").mkdir()
    with hotrow.local_cluster(2, device="cpu", data_dir=folder) as cluster:
        monkeypatch.setenv("HOTROW_SERVERS", ",".join(cluster.addresses))
        assert run(folder, 2, 6) == [2, *expected]


def test_an_earlier_attempts_keys_never_pass_for_this_ones():
    store = dist.HashStore()
    for attempt in range(2):
        addresses = [f"[::1]:{attempt}{rank}" for rank in range(3)]
        with ThreadPoolExecutor() as pool:
            others = [pool.submit(_store._answer, store, r, addresses[r], 60) for r in (1, 2)]
            assert _store._collect(store, 3, addresses[0], 60) == addresses
            assert [each.result() for each in others] == [addresses] * 2
    with pytest.raises(hotrow.Timeout, match="worker 0 did not send"):
        _store._answer(store, 1, "alone:1", 0.1)
    with pytest.raises(hotrow.Timeout, match="worker 1 did not start"):
        _store._collect(store, 3, "alone:0", 0.1)


@pytest.mark.parametrize(
    ("master", "asked", "own"),
    [
        ("chief", "chief:1", "10.0.0.2"),
        ("fd00::1", "[fd00::1]:1", "[fd00::2]"),
        ("[fd00::1]", "[fd00::1]:1", "[fd00::2]"),
    ],
)
def test_a_shard_listens_on_the_way_to_the_master(monkeypatch, master, asked, own):
    monkeypatch.setenv("MASTER_ADDR", master)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "1")
    monkeypatch.setattr(hotrow._native, "own_host", lambda _, peer, *rest: {asked: own}[peer])
    assert launch._own_host(2, 1) == own


def test_a_master_on_loopback_is_refused_across_machines(monkeypatch):
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "1")
    with pytest.raises(hotrow.InvalidArgument, match="others cannot reach"):
        launch._own_host(2, 1)
