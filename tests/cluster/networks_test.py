"""Jobs on the networks that clusters really have, against the same job on one machine."""

import json
import subprocess
import sys

import pytest
from hosts import HOTROW, PATIENCE, Network

JOB = [HOTROW, "train", "--generate", "4000", "--device", "cpu", "--threads", "1", "--json"]
SERVE = [HOTROW, "serve", "--device", "cpu", "--threads", "1"]
BENCH = [HOTROW, "bench", "--device", "cpu", "--tables", "1", "--rows", "100", "--steps", "2"]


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


@pytest.mark.parametrize(("flags", "interface"), [([], "eth0"), (["--interface", "ib0"], "ib0")])
def test_hosts_with_further_interfaces(tmp_path, digest, flags, interface):
    with Network(2, tmp_path) as network:
        network.add_subnet("docker0", lambda _: "172.17.0.1", is_joined=False)
        network.add_subnet("ib0", second_address)
        result = network.result_of(start_ranks(network, network.address(1), JOB + flags))
    assert (result["digest"], result["transport"]) == (digest, f"direct+ucx:tcp/{interface}")
    assert "plain socket" not in network.log()


def test_a_server_on_every_interface_meets_each_client_on_its_own(tmp_path):
    with Network(2, tmp_path) as network:
        network.add_subnet("ib0", second_address)
        network.start(1, [*SERVE, "--listen", "0.0.0.0:7000"])
        for host, interface in (network.address(1), "eth0"), (second_address(1), "ib0"):
            assert network.start(2, [*BENCH, f"{host}:7000"]).wait(PATIENCE) == 0, network.log()
            assert f"reaching servers over ucx:tcp/{interface}\n" in network.log()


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


def test_hosts_with_only_ipv6(tmp_path, digest):
    with Network(2, tmp_path, address=lambda host: f"fd77::{host}") as network:
        result = network.result_of(start_ranks(network, "fd77::1", JOB))
    assert (result["digest"], result["transport"]) == (digest, "direct+ucx:tcp/eth0")


@pytest.mark.parametrize("address", [second_address, lambda _: "172.17.0.1"], ids=["drop", "refuse"])
def test_where_ucx_leads_nowhere_the_job_runs_on_sockets(tmp_path, digest, address):
    with Network(2, tmp_path) as network:
        network.add_subnet("ib0", address, is_joined=False)
        for host in 1, 2:
            # Its packets then vanish without an error, as at a firewall.
            assert network.start(host, ["ip", "link", "set", "ib0", "arp", "off"]).wait(PATIENCE) == 0
        ranks = start_ranks(network, network.address(1), JOB, UCX_NET_DEVICES="ib0")
        result = network.result_of(ranks)
    assert (result["digest"], result["transport"]) == (digest, "direct+socket")
    assert "UCX cannot reach server" in network.log()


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
for line in listening:
    host, port = line.split()[3].split(":")
    with contextlib.suppress(TimeoutError):
        for stray in strays:
            with socket.create_connection((host, port), 0.2) as peer:
                with contextlib.suppress(ConnectionError):
                    peer.sendall(stray)
print(f"sent to {len(listening)} ports")
"""


def test_stray_bytes_on_every_port_of_a_job_leave_it_training(tmp_path):
    with Network(1, tmp_path) as network:
        job = [*JOB, "--epochs", "100000", "--log-steps", "1", "--chief", "127.0.0.1:7000"]
        job += ["--servers", "1", "--workers", "2", "--metrics", "127.0.0.1:9100", "--role"]
        roles = [["chief"], ["server", "--index", 0], *(["worker", "--index", n] for n in range(2))]
        processes = [network.start(1, job + role) for role in roles]
        network.await_log("step 1 ")
        assert network.start(1, [sys.executable, "-c", SEND_STRAY_BYTES]).wait(PATIENCE) == 0
        # The chief's; the server's own, UCX's and the metrics; and four in each worker.
        assert "sent to 12 ports" in network.log()
        network.await_log("step ", since=len(network.log()))
        assert [process.poll() for process in processes] == [None] * 4, network.log()
    assert "warning" not in network.log()


def test_silent_strangers_cannot_take_all_of_a_servers_descriptors(tmp_path):
    crowd = "for _ in $(seq 100); do exec {held}<>/dev/tcp/127.0.0.1/7000; done; "
    with Network(1, tmp_path) as network:
        network.start(1, ["prlimit", "--nofile=64", *SERVE, "--listen", "127.0.0.1:7000"])
        network.await_log("serving shard")
        client = ["bash", "-c", crowd + 'exec "$@"', "bash", *BENCH, "127.0.0.1:7000", "--json"]
        assert network.start(1, client).wait(PATIENCE) == 0, network.log()
    assert '"ucx:tcp/lo"' in network.log()
