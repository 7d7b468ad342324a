"""The cases of ddp_job.py and clipping_job.py. Starting PyTorch is slow, so each job has many."""

import json
from types import SimpleNamespace

import clipping_job
import ddp_job
import pytest
import torch
from twins import assert_close, torchrun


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


@pytest.fixture(scope="module")
def clipped(tmp_path_factory):
    """Gives the records of each rank that took part in a case."""
    folder = tmp_path_factory.mktemp("clipping")
    done = torchrun(4, clipping_job.__file__, cwd=folder)
    assert done.returncode == 0, done.stderr
    ranks = [json.loads((folder / f"records{rank}.json").read_text()) for rank in range(4)]
    return lambda workers, case: [records[f"{workers} {case}"] for records in ranks[:workers]]


@pytest.mark.parametrize("workers", [2, 4])
def test_clipping_sends_only_a_few_bytes_through_shard_0(clipped, workers):
    for few, many in zip(clipped(workers, "few"), clipped(workers, "many"), strict=True):
        assert few["shard 0"] == many["shard 0"] <= 32 * workers


@pytest.mark.parametrize("workers", [2, 4])
def test_clipping_brings_a_rank_fewer_bytes_than_its_own_gradient_has(clipped, workers):
    own = clipping_job.TABLES * clipping_job.MANY_IDS * (8 + 4 * clipping_job.DIM)
    for record in clipped(workers, "many"):
        assert record["gloo"] == pytest.approx(own * (workers - 1) / workers, rel=0.05)


@pytest.mark.parametrize("workers", [2, 4])
def test_clipping_gives_the_norm_and_the_rows_of_a_dense_average(clipped, workers):
    count, dim = clipping_job.MANY_IDS, clipping_job.DIM
    average = torch.zeros(count * workers, dim, dtype=torch.float64)
    for rank in range(workers):
        slopes = torch.randn(count, dim, generator=torch.Generator().manual_seed(rank))
        average[rank * count // 2 :][:count] += slopes / workers
    norm = average.norm().item() * clipping_job.TABLES**0.5
    for rank, record in enumerate(clipped(workers, "many")):
        assert record["norm"] == pytest.approx(norm, rel=1e-6)
        rows = -average[rank * count // 2 :][: clipping_job.FEW_IDS] / norm
        assert_close(record["rows"], rows.tolist(), atol=1e-8)


@pytest.mark.parametrize("workers", [2, 4])
def test_clipping_gives_the_same_bits_without_a_process_group(clipped, workers):
    for over_gloo, alone in zip(
        clipped(workers, "many"), clipped(workers, "no group"), strict=True
    ):
        assert "gloo" not in alone
        assert (alone["norm"], alone["rows"]) == (over_gloo["norm"], over_gloo["rows"])
