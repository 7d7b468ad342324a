"""The commands in docker/'s manifests, each on a host of its own, on fewer samples."""

import re
from pathlib import Path

import pytest
import yaml
from hosts import HOTROW, PATIENCE, TOKEN, Network


def compose_commands():
    for service in yaml.safe_load(Path("docker/compose.yaml").read_text())["services"].values():
        copies = service.get("deploy", {}).get("replicas", 1)
        yield from [service["entrypoint"] + service["command"]] * copies


def kubernetes_jobs():
    items = yaml.safe_load(Path("docker/kubernetes.yaml").read_text())["items"]
    return {item["metadata"]["name"]: item["spec"] for item in items if item["kind"] == "Job"}


def kubernetes_commands():
    for job in kubernetes_jobs().values():
        (container,) = job["template"]["spec"]["containers"]
        for index in range(job.get("parallelism", 1)):
            words = container["command"] + container["args"]
            yield [word.replace("$(JOB_COMPLETION_INDEX)", str(index)) for word in words]


@pytest.mark.parametrize("listed", [compose_commands, kubernetes_commands])
def test_the_job_runs_and_every_process_ends(tmp_path, listed):
    commands = list(listed())
    token = tmp_path / "token"
    token.write_text(TOKEN)

    def here(word):
        word = re.sub("^hotrow$", HOTROW, word).replace("=/checkpoints", f"={tmp_path}/run")
        word = re.sub("--chief=.*:", f"--chief={Network.address(1)}:", word)
        return re.sub("--generate=.*", "--generate=5000", word)

    with Network(len(commands), tmp_path) as network:
        processes = [
            network.start(host, map(here, command), HOTROW_TOKEN="", HOTROW_TOKEN_FILE=str(token))
            for host, command in enumerate(commands, 1)
        ]
        assert {process.wait(PATIENCE) for process in processes} == {0}, network.log()
    assert "trained   5000 samples" in network.log()
    assert network.log().count("metrics are at http://0.0.0.0:9100") == 2


def test_kubernetes_gives_up_on_pods_that_have_no_chief_within_an_hour():
    join_timeout_minutes = 10
    for name in "hotrow-server", "hotrow-worker":
        job = kubernetes_jobs()[name]
        rounds = 1 + job["backoffLimit"] // job["parallelism"]
        assert rounds * join_timeout_minutes < 60


def test_kubernetes_fails_a_job_for_bad_input_but_not_for_one_refused_worker():
    def statuses_that_fail(job):
        rules = job["podFailurePolicy"]["rules"]
        return [rule["onExitCodes"]["values"] for rule in rules if rule["action"] == "FailJob"]

    assert {name: statuses_that_fail(job) for name, job in kubernetes_jobs().items()} == {
        "hotrow-chief": [[2]],
        "hotrow-server": [[2]],
        "hotrow-worker": [],
    }
