"""One job under real launchers and on several hosts, against the same job on one machine."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from hosts import HOTROW, PATIENCE, TOKEN, Network

DATA = os.environ.get("HOTROW_TEST_DATA")
CLICKS = ["--generate", "20000"]
if DATA:
    CLICKS = [Path(DATA, "criteo/train.tsv.gz"), "--test", Path(DATA, "criteo/test.tsv.gz")]
JOB = [HOTROW, "train", *CLICKS, "--device", "cpu", "--threads", "1", "--json"]


@pytest.fixture(scope="module")
def digest():
    output = subprocess.check_output([*JOB, "--workers", "2"], timeout=PATIENCE)
    return json.loads(output)["digest"]


def result_of(network, processes):
    statuses = [process.wait(PATIENCE) for process in processes]
    assert statuses == [0] * len(processes), network.log()
    assert TOKEN not in network.log()
    (report,) = re.findall(r'{"samples".*', network.log())
    return json.loads(report)


def test_mpirun_with_servers(tmp_path, digest):
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "4"]
    with Network(1, tmp_path) as network:
        job = network.start(1, [*mpirun, *JOB, "--servers", "2"], HOTROW_TOKEN="")
        result = result_of(network, [job])
    assert (result["digest"], result["servers"], result["workers"]) == (digest, 2, 2)
    assert result["transport"] == "ucx:tcp/lo"


def test_torchrun_on_two_hosts_with_shards_in_the_workers(tmp_path, digest):
    with Network(2, tmp_path) as network:
        torchrun = [*network.torchrun(nodes=2), "--no-python"]
        nodes = [network.start(1 + n, [*torchrun, f"--node-rank={n}", *JOB]) for n in (1, 0)]
        result = result_of(network, nodes)
    assert (result["digest"], result["servers"], result["workers"]) == (digest, 0, 2)
    assert result["transport"] == "direct+ucx:tcp/eth0"


@pytest.mark.parametrize("has_chief", [True, False])
def test_tf_config_on_a_host_for_each_task(tmp_path, digest, has_chief):
    hosts = {"worker": [1, 2], "ps": [3, 4]} | ({"chief": [5]} if has_chief else {})
    with Network(6, tmp_path) as network:
        cluster = {job: [f"{network.address(n)}:2222" for n in hosts[job]] for job in hosts}

        def start(job, index, command=JOB, host=None, **environment):
            config = json.dumps({"cluster": cluster, "task": {"type": job, "index": index}})
            return network.start(
                host or hosts[job][index], command, TF_CONFIG=config, **environment
            )

        tasks = [start("ps", 1, [HOTROW, "serve", "--device", "cpu"]), start("worker", 0)]
        if has_chief:
            tasks.append(start("chief", 0))
            network.await_log("waiting for shard 0 and worker 1")
            for host in hosts["chief"] + hosts["ps"][1:]:
                probe = (
                    f"printf 'GET / HTTP/1.1\\r\\n\\r\\n' >/dev/tcp/{network.address(host)}/2222"
                )
                assert network.start(6, ["bash", "-c", probe]).wait(PATIENCE) == 0
            for stranger, reason in [
                (start("worker", 1, host=6, HOTROW_TOKEN="another"), "hold different tokens"),
                (start("worker", 1, [*JOB, "--dim", "8"], host=6), "--dim 16, but this process"),
            ]:
                assert stranger.wait(PATIENCE) == 2
                assert reason in network.log()
        tasks += [start("ps", 0), start("worker", 1, [*JOB, "--interface", "eth0"])]
        result = result_of(network, tasks)
    assert (result["digest"], result["regroups"]) == (digest, 0)
    assert "reaching servers over ucx:tcp/eth0" in network.log()


def test_off_loopback_a_job_needs_a_token(tmp_path):
    with Network(1, tmp_path) as network:
        flags = ["--role", "chief", "--chief", f"{network.address(1)}:7000"]
        assert network.start(1, JOB + flags, HOTROW_TOKEN="").wait(PATIENCE) == 2
    assert "needs a token" in network.log()
