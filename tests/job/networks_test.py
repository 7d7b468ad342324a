"""Jobs on the networks that clusters really have, against the same job on one machine."""

import json
import re
import subprocess
import sys

import pytest
from hosts import HOTROW, PATIENCE, Network

JOB = [HOTROW, "train", "--generate", "4000", "--device", "cpu", "--threads", "1", "--json"]
SERVE = [HOTROW, "serve", "--device", "cpu", "--threads", "1"]
BENCH = [HOTROW, "bench", "--device", "cpu", "--tables", "1", "--rows", "100", "--steps", "2"]
# UCX then carries the messages within a machine, and is asked for TCP on every interface.
ON_UCX = {"HOTROW_GPU_PAYLOADS": "direct", "UCX_TLS": "all", "UCX_NET_DEVICES": "all"}


@pytest.fixture(scope="module")
def digest():
    output = subprocess.check_output([*JOB, "--workers", "2"], timeout=PATIENCE)
    return json.loads(output)["digest"]


def start_ranks(network, master, command, **environment):
    """Rank N on host N + 1, with the variables that torchrun sets."""
    launcher = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1", "MASTER_ADDR": master}
    return [
        network.start(1 + rank, command, RANK=str(rank), **launcher, **environment)
        for rank in range(2)
    ]


def with_hosts_file(path, command):
    return ["sh", "-c", f'mount --bind {path} /etc/hosts && exec "$@"', "sh", *command]


def second_address(host):
    return f"10.77.1.{host}"


@pytest.mark.parametrize(
    ("flags", "address"), [([], Network.address), (["--interface", "ib0"], second_address)]
)
def test_hosts_with_further_interfaces(tmp_path, digest, flags, address):
    with Network(2, tmp_path) as network:
        network.add_subnet("docker0", lambda _: "172.17.0.1", is_joined=False)
        network.add_subnet("ib0", second_address)
        result = network.result_of(start_ranks(network, network.address(1), JOB + flags))
    assert (result["digest"], result["transport"]) == (digest, "direct+socket")
    assert f"reaching servers from {address(2)} over socket" in network.log()
    assert "plain socket" not in network.log()


def test_a_server_on_every_interface_meets_each_client_on_its_own(tmp_path):
    with Network(2, tmp_path) as network:
        network.add_subnet("ib0", second_address)
        network.start(1, [*SERVE, "--listen", "0.0.0.0:7000"])
        for address in network.address, second_address:
            client = network.start(2, [*BENCH, f"{address(1)}:7000"])
            assert client.wait(PATIENCE) == 0, network.log()
            assert f"reaching servers from {address(2)} over socket" in network.log()


def test_a_server_on_every_interface_tells_the_chief_of_one(tmp_path, digest):
    with Network(4, tmp_path) as network:
        chief = ["--chief", f"{network.address(1)}:7000"]
        job = [*JOB, *chief, "--servers", "1", "--workers", "2", "--role"]
        processes = [
            network.start(1, [*job, "chief"]),
            network.start(2, [*SERVE, *chief, "--listen", "0.0.0.0:7001"]),
            *(network.start(3 + n, [*job, "worker", "--index", n]) for n in range(2)),
        ]
        assert network.result_of(processes)["digest"] == digest


def test_a_chief_whose_name_is_loopback_at_home(tmp_path, digest):
    with Network(2, tmp_path) as network:
        network.add_subnet("ib0", second_address)
        for rank, address in enumerate(["127.0.1.1", network.address(1)]):
            (tmp_path / f"hosts{rank}").write_text(f"{address} first.invalid\n")
        job = with_hosts_file(f"{tmp_path}/hosts$RANK", [*JOB, "--interface", "ib0"])
        assert network.result_of(start_ranks(network, "first.invalid", job))["digest"] == digest


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]", "localhost"])
def test_a_chief_that_is_given_loopback_stays_there(tmp_path, host):
    with Network(1, tmp_path) as network:
        network.start(
            1, [*JOB, "--role", "chief", "--chief", f"{host}:7000", "--interface", "eth0"]
        )
        network.await_log("the chief is at")
    assert f"the chief is at {host.replace('localhost', '127.0.0.1')}:7000" in network.log()


def test_hosts_with_only_ipv6(tmp_path, digest):
    with Network(2, tmp_path, address=lambda host: f"fd77::{host}") as network:
        result = network.result_of(start_ranks(network, "fd77::1", JOB))
    assert (result["digest"], result["transport"]) == (digest, "direct+socket")


def test_a_job_on_ucx_takes_no_ports_from_its_range(tmp_path, digest):
    with Network(1, tmp_path) as network:
        job = network.start(1, [*JOB, "--workers", "2"], UCX_TCP_PORT_RANGE="7000-7001", **ON_UCX)
        result = network.result_of([job])
    assert result["digest"] == digest
    assert re.fullmatch(r"direct\+ucx:\w+/memory", result["transport"])
    assert "plain socket" not in network.log()


def test_a_client_waits_for_a_name_to_appear(tmp_path):
    hosts = tmp_path / "hosts"
    hosts.touch()
    with Network(2, tmp_path) as network:
        network.start(1, [*SERVE, "--listen", f"{network.address(1)}:7000"])
        client = network.start(2, with_hosts_file(hosts, [*BENCH, "late.invalid:7000"]))
        network.await_log("cannot resolve 'late.invalid:7000'")
        hosts.write_text(f"{network.address(1)} late.invalid\n")
        assert client.wait(PATIENCE) == 0, network.log()


SEND_STRAY_BYTES = r"""
import contextlib, random, socket, subprocess
random.seed(15)
strays = [bytes(17), bytes(64), b"\xff" * 9000, b"GET / HTTP/1.1\r\n\r\n", b"\x16\x03\x01\x02\x00"]
strays += [random.randbytes(random.randrange(300)) for _ in range(10)]
# This one begins as UCX's own protocol does.
strays.append(bytes.fromhex("78563412bebafeca") + random.randbytes(200))
listening = subprocess.check_output(["ss", "-ltnH"], text=True).splitlines()
took_all = 0
for line in listening:
    host, port = line.split()[3].split(":")
    with contextlib.suppress(TimeoutError):
        for stray in strays:
            with socket.create_connection((host, port), 10) as peer:
                # It may be hung up on after its first bytes, but not before.
                assert peer.send(stray) or not stray
        took_all += 1
print(f"{took_all} of {len(listening)} ports took bytes")
"""


def test_stray_bytes_on_every_port_of_a_job_leave_it_training(tmp_path):
    with Network(1, tmp_path) as network:
        job = [*JOB, "--epochs", "100000", "--log-steps", "1", "--chief", "127.0.0.1:7000"]
        job += ["--servers", "1", "--workers", "2", "--metrics", "127.0.0.1:9100", "--role"]
        roles = [["chief"], ["server", "--index", 0], *(["worker", "--index", n] for n in range(2))]
        processes = [network.start(1, job + role) for role in roles]
        network.await_log("step 1 ")
        assert network.start(1, [sys.executable, "-c", SEND_STRAY_BYTES]).wait(PATIENCE) == 0
        # The chief's, the server's own and its metrics, and each worker's for the ring.
        assert "5 of 5 ports took bytes" in network.log()
        network.await_log("step ", since=len(network.log()))
        assert [process.poll() for process in processes] == [None] * 4, network.log()
        assert "warning" not in network.log()


LIE_IN_WAIT = r"""
import contextlib, os, random, select, socket, sys, time
random.seed(15)
held = {}
print("lying in wait", flush=True)
deadline = time.monotonic() + 100
while not os.path.exists(sys.argv[1]) and time.monotonic() < deadline:
    lines = [line.split() for line in open("/proc/net/tcp")]
    for port in {int(line[1].split(":")[1], 16) for line in lines if line[3] == "0A"}:
        with contextlib.suppress(OSError):
            if len(held.setdefault(port, [])) < 20:
                held[port].append(socket.create_connection(("127.0.0.1", port), 0.002))
    time.sleep(0.001)
for peers in held.values():
    for peer in peers:
        with contextlib.suppress(ConnectionError):
            peer.send(bytes.fromhex("78563412bebafeca") + random.randbytes(200))
print("sent to", sorted(port for port, peers in held.items() if peers))
"""


@pytest.mark.parametrize("environment", [{}, ON_UCX], ids=["socket", "ucx"])
def test_a_stranger_who_connects_while_clients_do_ends_nothing(tmp_path, environment):
    with Network(1, tmp_path) as network:
        server = network.start(1, [*SERVE, "--listen", "127.0.0.1:7000"], **environment)
        network.await_log("serving shard")
        stranger = network.start(1, [sys.executable, "-c", LIE_IN_WAIT, tmp_path / "send"])
        network.await_log("lying in wait")

        def run_client():
            client = network.start(1, [*BENCH, "127.0.0.1:7000", "--json"], **environment)
            assert client.wait(PATIENCE) == 0, network.log()

        for _ in range(5):
            run_client()
        (tmp_path / "send").touch()
        assert stranger.wait(PATIENCE) == 0, network.log()
        assert "sent to [7000]" in network.log()
        run_client()
        assert server.poll() is None, network.log()
    assert ('"ucx:' in network.log()) == bool(environment)


def test_silent_strangers_cannot_take_all_of_a_servers_descriptors(tmp_path):
    crowd = "for _ in $(seq 100); do exec {held}<>/dev/tcp/127.0.0.1/7000; done; "
    with Network(1, tmp_path) as network:
        network.start(1, ["prlimit", "--nofile=64", *SERVE, "--listen", "127.0.0.1:7000"])
        network.await_log("serving shard")
        client = ["bash", "-c", crowd + 'exec "$@"', "bash", *BENCH, "127.0.0.1:7000", "--json"]
        assert network.start(1, client, **ON_UCX).wait(PATIENCE) == 0, network.log()
    assert '"ucx:' in network.log()
