"""One job under real launchers and on several hosts, against the same job on one machine."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from hosts import HOTROW, PATIENCE, Network

DATA = os.environ.get("HOTROW_TEST_DATA")
CLICKS = ["--generate", "20000"]
if DATA:
    CLICKS = [Path(DATA, "criteo/train.tsv.gz"), "--test", Path(DATA, "criteo/test.tsv.gz")]
JOB = [HOTROW, "train", *CLICKS, "--device", "cpu", "--threads", "1", "--json"]
# A worker whose chief does not answer.
LATE = ["--role", "worker", "--index", "0", "--chief", "127.0.0.1:7000", "--join-timeout", "0.2"]


@pytest.fixture(scope="module")
def digest():
    output = subprocess.check_output([*JOB, "--workers", "2"], timeout=PATIENCE)
    return json.loads(output)["digest"]


def test_mpirun_with_servers(tmp_path, digest):
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "4"]
    with Network(1, tmp_path) as network:
        job = network.start(1, [*mpirun, *JOB, "--servers", "2"], HOTROW_TOKEN="")
        result = network.result_of([job])
    assert (result["digest"], result["servers"], result["workers"]) == (digest, 2, 2)
    assert result["transport"] == "shm"


def test_mpichs_mpiexec(tmp_path, digest):
    with Network(1, tmp_path) as network:
        job = network.start(1, ["mpiexec.hydra", "-n", "2", *JOB], HOTROW_TOKEN="")
        result = network.result_of([job])
    assert (result["digest"], result["workers"]) == (digest, 2)


@pytest.mark.parametrize(("shell_flag", "is_alone"), [("-ic", True), ("-c", False)])
def test_a_command_typed_into_sruns_terminal_is_a_job_of_its_own(shell_flag, is_alone):
    step = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_NUM_NODES": "1"}
    job = f"{HOTROW} train --generate 64 --device cpu --join-timeout 0.2; exit $?"
    controller, terminal = pty.openpty()
    with os.fdopen(controller), os.fdopen(terminal) as stdin:
        ended = subprocess.run(
            ["setsid", "--ctty", "--wait", "bash", "--norc", shell_flag, job],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={**os.environ, **step, "SLURM_PTY_PORT": "1", "SLURM_JOB_ID": str(os.getpid())},
            timeout=PATIENCE,
            check=False,
        )
    assert (ended.returncode == 0) == is_alone, ended.stdout
    assert ("by Slurm the job has" in ended.stdout) != is_alone


def test_torchrun_on_two_hosts_with_shards_in_the_workers(tmp_path, digest):
    with Network(2, tmp_path) as network:
        torchrun = [*network.torchrun(nodes=2), "--no-python"]
        nodes = [network.start(1 + n, [*torchrun, f"--node-rank={n}", *JOB]) for n in (1, 0)]
        result = network.result_of(nodes)
    assert (result["digest"], result["servers"], result["workers"]) == (digest, 0, 2)
    assert result["transport"] == "direct+socket"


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
        result = network.result_of(tasks)
    assert (result["digest"], result["regroups"]) == (digest, 0)
    assert "reaching servers from 10.77.0." in network.log()


def test_off_loopback_a_job_needs_a_token(tmp_path):
    with Network(1, tmp_path) as network:
        flags = ["--role", "chief", "--chief", f"{network.address(1)}:7000"]
        assert network.start(1, JOB + flags, HOTROW_TOKEN="").wait(PATIENCE) == 2
    assert "needs a token" in network.log()


def test_a_process_that_starts_after_the_job_has_finished_succeeds(tmp_path):
    job = [HOTROW, "train", "--generate", "64", "--device", "cpu", "--checkpoint-dir"]
    job += [tmp_path / "run", "--epochs"]
    with Network(1, tmp_path) as network:
        assert network.start(1, [*job, "1", *LATE]).wait(PATIENCE) == 1
        assert network.start(1, [*job, "1"]).wait(PATIENCE) == 0
        assert network.start(1, [*job, "1", *LATE]).wait(PATIENCE) == 0, network.log()
        assert network.start(1, [*job, "2", *LATE]).wait(PATIENCE) == 1


def test_a_late_process_fails_if_its_chief_would_refuse_the_checkpoint(tmp_path):
    run = tmp_path / "run"
    job = [HOTROW, "train", "--generate", "64", "--batch-size", "32", "--device", "cpu"]
    job += ["--checkpoint-dir", run, "--checkpoint-steps", "1", "--epochs"]
    with Network(1, tmp_path) as network:

        def status_of(*flags):
            return network.start(1, [*job, *flags]).wait(PATIENCE)

        assert status_of("2") == 0
        assert status_of("2", *LATE) == 0
        assert status_of("2", "--seed", "9", *LATE) == 1
        assert status_of("1", *LATE) == 1
        # That leaves the checkpoint from the middle of the second epoch as the newest.
        shutil.rmtree(max(path for path in run.iterdir() if path.is_dir()))
        assert status_of("1") == 2
        assert status_of("1", *LATE) == 1


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_chief_that_is_told_to_listen_on_loopback_stays_there(tmp_path, host):
    with Network(1, tmp_path) as network:
        network.start(
            1, [*JOB, "--role", "chief", "--chief", f"{host}:7000", "--interface", "eth0"]
        )
        network.await_log("the chief is at")
        assert network.start(1, ["ss", "-ltnH", "sport = 7000"]).wait(PATIENCE) == 0
    assert re.findall(r"LISTEN +\d+ +\d+ +(\S+)", network.log()) == ["127.0.0.1:7000"]


def test_the_first_process_of_a_container_ends_on_sigterm(tmp_path):
    with Network(1, tmp_path) as network:
        flags = ["--role", "worker", "--index", "0", "--chief", "not-yet.invalid:7000"]
        container = network.start(1, ["unshare", "--pid", "--fork", *JOB, *flags])
        network.await_log("waiting, since it cannot resolve")
        first = Path(f"/proc/{container.pid}/task/{container.pid}/children").read_text()
        os.kill(int(first), signal.SIGTERM)
        assert container.wait(PATIENCE) == 128 + signal.SIGTERM


@pytest.mark.parametrize(("status", "requeues"), [(0, False), (1, False), (143, True)])
def test_the_batch_script_requeues_a_job_that_was_told_to_stop(tmp_path, status, requeues):
    for name, body in [("srun", f"exit {status}"), ("scontrol", 'echo "$@"')]:
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "8"}
    ended = subprocess.run(
        ["bash", "docker/train.sbatch"],
        env={**slurm, "PATH": f"{tmp_path}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    assert (ended.returncode, ended.stdout) == (status, "requeue 7\n" if requeues else "")
