"""A server gives back the memory and descriptors that calls and clients have taken."""

import contextlib
import os
import re
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import hotrow

PATIENCE = 60
MIB = 1 << 20


def memory_of(pid, field="VmRSS"):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def descriptors_of(pid):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def wait_until(holds, meanwhile=lambda: None):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline
        meanwhile()
        time.sleep(0.02)


def test_a_call_larger_than_the_memory_is_refused_without_being_taken_in():
    keys, rows = np.arange(32768), np.ones((32768, 1024), np.float32)
    with hotrow.local_cluster(device="cpu", memory=16 * MIB) as cluster:
        client = cluster.connect()
        table = client.table("t", 1024, optimizer=hotrow.SGD(lr=1), initializer=hotrow.Zeros())
        before = memory_of(cluster.pids[0], "VmHWM")
        for call in (
            lambda: client.push({table: (keys, rows)}),
            lambda: table.assign(keys, rows),
            lambda: client.table("narrow", 1).read(np.arange(8 * MIB)),
            lambda: client.variable("v", rows),
        ):
            with pytest.raises(hotrow.OutOfMemory, match=f"memory limit of {16 * MIB}"):
                call()
        assert memory_of(cluster.pids[0], "VmHWM") - before < rows.nbytes / 4
        client.push({table: (keys[:1], rows[:1])})
        assert len(table) == 1
        assert (table.read(keys[:1]) == -1).all()


def test_such_a_push_reaches_no_shard_and_its_step_stays_open():
    keys, rows = np.arange(8192), np.ones((8192, 1024), np.float32)
    with hotrow.local_cluster(2, device="cpu", memory=16 * MIB, sharding="modulo") as cluster:
        clients = [cluster.connect(rank=rank, world_size=2) for rank in range(2)]
        options = {"optimizer": hotrow.SGD(lr=1), "initializer": hotrow.Zeros()}
        tables = [client.table("t", 1024, **options) for client in clients]
        clients[0].push({tables[0]: (keys[:2], rows[:2])})
        with pytest.raises(hotrow.OutOfMemory, match=r"server 1 at .* would pass the memory limit"):
            clients[1].push({tables[1]: (2 * keys + 1, rows)})
        assert len(tables[1]) == 0
        clients[1].push({tables[1]: (keys[:2], rows[:2])})
        assert (tables[0].pull(keys[:2]) == -1).all()


# malloc_trim leaves the top of each thread's own arena.
LEFT_WITH_MALLOC = 48 * MIB

# The first takes its memory in messages, and the second in scratch for its keys.
SHAPES = pytest.mark.parametrize(
    ("count", "dim"), [(32768, 1024), (4 * MIB, 1)], ids=["wide", "long"]
)


@SHAPES
@pytest.mark.parametrize("threads", [1, 2])
def test_an_idle_server_gives_back_what_a_large_call_took(count, dim, threads):
    with hotrow.local_cluster(device="cpu", threads=threads) as cluster:
        table = cluster.connect().table("t", dim)
        row = table.pull([1])
        before = memory_of(cluster.pids[0])
        table.read(np.arange(count))
        assert memory_of(cluster.pids[0], "VmHWM") > before + 120 * MIB
        wait_until(lambda: memory_of(cluster.pids[0]) < before + LEFT_WITH_MALLOC)
        assert (table.read(np.arange(count))[1] == row).all()


@SHAPES
@pytest.mark.parametrize("is_embedded", [True, False], ids=["embedded", "served"])
def test_so_does_a_client_that_goes_on_with_small_calls(count, dim, is_embedded):
    with contextlib.ExitStack() as stack:
        start = hotrow.connect if is_embedded else hotrow.local_cluster
        opened = stack.enter_context(start(device="cpu", threads=2))
        table = (opened if is_embedded else opened.connect()).table("t", dim)
        table.pull([1])
        before = memory_of(os.getpid())
        table.read(np.arange(count))
        wait_until(
            lambda: memory_of(os.getpid()) < before + LEFT_WITH_MALLOC, lambda: table.read([1])
        )


@pytest.mark.parametrize("limit", [63, 64, 65])
@pytest.mark.parametrize("has_served", [True, False], ids=["warm", "fresh"])
def test_a_server_recovers_from_running_out_of_descriptors(
    limit, has_served, tmp_path, capfd, monkeypatch
):
    monkeypatch.setenv("HOTROW_LOG", "warning")
    with hotrow.local_cluster(device="cpu", threads=1, data_dir=tmp_path) as cluster:
        pid = cluster.pids[0]
        if has_served:
            first = cluster.connect()
            first.table("t", 1).assign([1], [[7]])
        before = descriptors_of(pid)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, limit))
        with contextlib.ExitStack() as crowd, ThreadPoolExecutor(4) as threads:

            def join(_):
                with contextlib.suppress(hotrow.Timeout, hotrow.Unavailable):
                    return cluster.connect(timeout=1)

            for _ in range(limit):
                clients = list(threads.map(join, range(4)))
                for client in filter(None, clients):
                    crowd.callback(client.abandon)
                if not any(clients) and descriptors_of(pid) >= limit - 12:
                    break
            else:
                pytest.fail("the server never ran out")
            explanation = f"for now: the process is near its limit of {limit} open files"
            assert explanation in capfd.readouterr().err
            if has_served:
                assert first.save("crowded").bytes > 0
        wait_until(lambda: descriptors_of(pid) < before + 16)
        for _ in range(3):
            with cluster.connect() as client:
                assert client.table("t", 1).read([1]).tolist() == [[7 if has_served else 0]]
