"""The scenarios of ddp_job.py. Starting PyTorch is slow, so one job runs them all."""

import json

import ddp_job
import pytest
from twins import torchrun

RANKS = 3


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ddp")
    done = torchrun(RANKS, ddp_job.__file__, "outcomes", cwd=folder)
    return done, [json.loads(path.read_text()) for path in folder.glob("outcomes*")]


@pytest.mark.parametrize("scenario", ddp_job.SCENARIOS)
def test_scenario(job, scenario):
    assert [outcomes.get(scenario) for outcomes in job[1]] == ["passed"] * RANKS


def test_shards_outlast_their_own_workers(job):
    assert job[0].returncode == 0, job[0].stderr


def test_a_rank_that_fails_does_not_keep_the_others_waiting(tmp_path):
    (tmp_path / "job.py").write_text(
        "import hotrow, sys, torch\n"
        "torch.distributed.init_process_group('gloo')\n"
        "client = hotrow.torch.connect(device='cpu')\n"
        "sys.exit(3) if client.rank == 1 else torch.distributed.barrier()\n"
    )
    assert "exitcode: 3" in torchrun(2, "job.py", cwd=tmp_path).stderr
