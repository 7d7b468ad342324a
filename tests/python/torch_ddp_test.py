"""The scenarios of ddp_job.py. Starting PyTorch is slow, so one job runs them all."""

import json
from types import SimpleNamespace

import ddp_job
import pytest
from twins import torchrun


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(("cpu", "gloo", 3), id="cpu"),
        # Unlike NCCL, Gloo lets ranks share a GPU.
        pytest.param(("cuda", "gloo", 2), id="cuda-gloo", marks=pytest.mark.gpu),
        pytest.param(("cuda", "cuda:nccl", 2), id="cuda-nccl", marks=pytest.mark.gpu(count=2)),
    ],
)
def job(request, tmp_path_factory):
    device, backend, ranks = request.param
    folder = tmp_path_factory.mktemp("ddp")
    done = torchrun(ranks, ddp_job.__file__, device, backend, cwd=folder, device=device)
    outcomes = [json.loads(path.read_text()) for path in folder.glob("outcomes*")]
    return SimpleNamespace(ranks=ranks, done=done, outcomes=outcomes)


@pytest.mark.parametrize("scenario", ddp_job.SCENARIOS)
def test_scenario(job, scenario):
    assert [outcomes.get(scenario) for outcomes in job.outcomes] == ["passed"] * job.ranks


def test_shards_outlast_their_own_workers(job):
    assert job.done.returncode == 0, job.done.stderr


def test_a_rank_that_fails_does_not_keep_the_others_waiting(tmp_path):
    (tmp_path / "job.py").write_text(
        "import hotrow, sys, torch\n"
        "torch.distributed.init_process_group('gloo')\n"
        "client = hotrow.torch.connect(device='cpu')\n"
        "sys.exit(3) if client.rank == 1 else torch.distributed.barrier()\n"
    )
    assert "exitcode: 3" in torchrun(2, "job.py", cwd=tmp_path).stderr
