"""Threads, signals, forks and exits."""

import contextlib
import ctypes
import os
import select
import signal
import socket
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import hotrow

PATIENCE = 120


def run_python(source, **options):
    command = [sys.executable, "-c", "import hotrow, os, sys\n" + textwrap.dedent(source)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    return False


@contextlib.contextmanager
def ctrl_c():
    """The block must be cut short. Its own deadlines are far off, and raise something else."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            yield
        assert caught.value.__context__ is None
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)


@pytest.fixture
def pair():
    """Two workers of a synchronous job, with a table each."""
    with hotrow.local_cluster(2, device="cpu", world_size=2, timeout=3600) as cluster:
        clients = [cluster.connect(rank=rank) for rank in range(2)]
        sgd, zeros = hotrow.SGD(lr=1), hotrow.Zeros()
        yield [client.table("t", 1, optimizer=sgd, initializer=zeros) for client in clients]


def test_waiting_releases_the_gil(pair):
    with ThreadPoolExecutor() as pool:
        other = pool.submit(pair[1].client.all_gather, b"\xff")
        assert pair[0].client.all_gather(b"\0") == other.result() == [b"\0", b"\xff"]


def test_threads_share_a_client(client, name):
    table = client.table(name(), 4, optimizer=hotrow.SGD(lr=1), initializer=hotrow.Zeros())

    def work(_):
        for _ in range(50):
            table.pull(np.arange(20))
            client.push({table: (np.arange(20), np.ones((20, 4)))})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert (table.read(np.arange(20)) == -200).all()


def test_ctrl_c_ends_a_wait_and_the_client_goes_on(pair):
    first, second = pair
    with ctrl_c():
        first.client.barrier()
    second.client.barrier()
    first.client.barrier()

    first.client.push({first: ([1], [[2]])})
    ticket = first.client.pull_async({first: [1]})
    with ctrl_c():
        ticket.wait()
    with pytest.raises(hotrow.Cancelled, match="was interrupted"):
        ticket.wait()
    with ctrl_c():
        first.client.push({first: ([1], [[4]])})
    for _ in range(2):
        second.client.push({})
    assert first.pull([1]) == -3


def test_ctrl_c_ends_a_wait_behind_another_thread(pair):
    first, second = pair
    first.client.push({})
    with ThreadPoolExecutor() as pool:
        pushes = [pool.submit(first.client.push, {}) for _ in range(2)]
        with ctrl_c():
            while True:
                first.pull([1])
        for _ in range(3):
            second.client.push({})
        assert all(push.result().accepted for push in pushes)


def test_ctrl_c_ends_the_waits_for_other_processes():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with ctrl_c():
            hotrow.connect([address], device="cpu", timeout=3600)
        with ctrl_c():
            hotrow.work_for(hotrow.Functions(), address=address, patience=3600)
    with hotrow.Coordinator(patience=3600) as coordinator:
        future = coordinator.schedule("anything")
        for wait in (coordinator.join, future.get):
            with ctrl_c():
                wait()


def test_a_signal_handler_cannot_reenter_a_waiting_client(pair):
    previous = signal.signal(signal.SIGUSR1, lambda *_: len(pair[0]))
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGUSR1)).start()
    with pytest.raises(hotrow.InvalidArgument, match="a signal handler cannot"):
        pair[0].client.barrier()
    signal.signal(signal.SIGUSR1, previous)


def test_a_stop_request_ends_a_wait():
    stop = hotrow.StopSource()
    with hotrow.local_cluster(device="cpu", world_size=2, timeout=3600) as cluster:
        client = cluster.connect(cancel=stop)
        threading.Timer(0.1, stop.request_stop).start()
        with pytest.raises(hotrow.Cancelled):
            client.barrier()


@pytest.mark.parametrize("servers", [0, 2])
def test_a_forked_child_is_refused_and_its_exit_disturbs_nobody(servers):
    done = run_python(f"""
        cluster = hotrow.local_cluster({servers}, device="cpu") if {servers} else hotrow
        client = cluster.connect(device="cpu", threads=2)
        table = client.table("t", 4)
        rows = table.pull(range(50_000))
        if os.fork() == 0:
            calls = [lambda: table.pull([1]), table.stats, client.close]
            for call in calls + [cluster.connect] * bool({servers}):
                try:
                    call()
                except hotrow.InvalidArgument as error:
                    assert "forked" in str(error), error
                else:
                    sys.exit("it was let through")
            assert hotrow.connect(device="cpu").table("own", 1).pull([1]).any()
            sys.exit(0)  # with every destructor
        assert os.wait()[1] == 0
        assert (table.pull(range(50_000)) == rows).all()
        assert len(cluster.connect(device="cpu").table("u", 4)) == 0
    """)
    assert done.returncode == 0, done.stderr
    assert "warning" not in done.stderr


def test_python_exits_cleanly_while_daemon_threads_wait():
    done = run_python("""
        import threading, time
        client = hotrow.connect(device="cpu")
        table = client.table("t", 4)
        coordinator = hotrow.Coordinator()
        future = coordinator.schedule("anything")
        def poll():
            while True:
                future.wait_for(0.001)
        for wait in (poll, coordinator.join):
            threading.Thread(target=wait, daemon=True).start()
        time.sleep(0.1)
    """)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("ending", "has_left"), [("pass", True), ("1 / 0", False), ("sys.exit(3)", False)]
)
def test_a_worker_that_exits_leaves_unless_it_crashed(ending, has_left):
    with hotrow.local_cluster(device="cpu", world_size=2, timeout=0.5) as cluster:
        client = cluster.connect(rank=0)
        environment = {
            "HOTROW_SERVERS": ",".join(cluster.addresses),
            "RANK": "1",
            "WORLD_SIZE": "2",
        }
        run_python(f"client = hotrow.connect(device='cpu'); {ending}", env=os.environ | environment)
        with (
            contextlib.nullcontext()
            if has_left
            else pytest.raises(hotrow.Timeout, match="worker 1")
        ):
            client.barrier()


def test_a_local_cluster_ends_with_its_block_and_names_a_dead_server():
    with hotrow.local_cluster(servers=2, device="cpu") as cluster:
        table = cluster.connect().table("t", 1)
        assert len(table.shard_sizes()) == len(cluster.addresses) == 2
        os.kill(cluster.pids[1], signal.SIGKILL)
        with pytest.raises(hotrow.Unavailable, match="server 1 at"):
            table.pull(range(100))
    assert not any(map(is_running, cluster.pids))
    with pytest.raises(hotrow.InvalidArgument, match="closed"):
        table.stats()


def test_a_local_cluster_ends_when_its_process_is_killed():
    # The servers share its standard error, so this returns only once they have ended.
    done = run_python("""
        cluster = hotrow.local_cluster(2, device="cpu")
        os.kill(os.getpid(), 9)
    """)
    assert done.returncode == -signal.SIGKILL
    assert done.stderr.count("serving shard") == 2


def test_a_local_clusters_options_reach_its_servers(embedded, tmp_path):
    embedded.table("t", 1).pull(range(10))
    embedded.save(tmp_path / "saved")
    options = {"data_dir": tmp_path, "restore": tmp_path / "saved", "device": "cpu"}
    with hotrow.local_cluster(2, memory=16 << 20, token="secret", **options) as cluster:
        table = cluster.connect().table("t", 1)
        assert len(table) == 10
        with pytest.raises(hotrow.OutOfMemory):
            table.reserve(10**8)
        with pytest.raises(hotrow.InvalidArgument, match="different tokens"):
            hotrow.connect(cluster.addresses, device="cpu")
    with pytest.raises(hotrow.InvalidArgument, match=r"server 0 .* exited with status 2"):
        hotrow.local_cluster(host_memory=1, device="cpu")


def test_a_server_in_this_process():
    with hotrow.Server(device="cpu") as server:
        with hotrow.connect([server.address], device="cpu", local_server=server) as client:
            assert client.transport == "direct"
            with pytest.raises(hotrow.Timeout, match="1 worker"):
                server.wait_until_unused(0.1)
        server.wait_until_unused(PATIENCE)


def test_servers_end_with_a_killed_process_although_its_fork_lives():
    source = """
import hotrow, os, sys
cluster = hotrow.local_cluster(device="cpu")
if os.fork() == 0:
    sys.stdin.read()
    os._exit(0)
print(cluster.pids[0], flush=True)
sys.stdin.read()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", source], **pipes) as parent:
        pidfd_open = 434  # conda's Python is built without os.pidfd_open.
        server = ctypes.CDLL(None).syscall(pidfd_open, int(parent.stdout.readline()), 0)
        parent.kill()
        assert select.select([server], [], [], 60)[0] == [server]
        os.close(server)
