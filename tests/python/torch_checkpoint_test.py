import math
import os
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from twins import Model

import hotrow
from hotrow import InvalidArgument, Unavailable

pytestmark = pytest.mark.on_each_device


def make_job(client, name):
    model = Model(client, name, "SparseAdam")
    model.top = nn.Sequential(nn.BatchNorm1d(4), model.top).to(model.device)
    model.dense = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.MultiStepLR(model.sparse, [1, 4])
    return {"model": model, "dense": model.dense, "sparse": model.sparse, "schedule": schedule}


def train(job, steps):
    model = job["model"]
    for step in steps:
        model(model.batch(step)).backward()
        model.step()
        job["schedule"].step()


def test_a_resumed_job_goes_on_to_the_bit_on_other_servers(embedded, device, tmp_path):
    job = make_job(embedded, "t")
    assert hotrow.torch.resume(embedded, tmp_path, job) is None
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for step in range(3):
            train(job, [step])
            info = hotrow.torch.save(
                embedded, tmp_path, {**job, "next": step + 1}, step=step, keep=2
            )
    assert (info.step, len(list(tmp_path.glob("step-*")))) == (2, 2)
    train(job, range(3, 6))

    with hotrow.local_cluster(2, device=device, data_dir=tmp_path) as cluster:
        client = cluster.connect()
        resumed = make_job(client, "t")
        compiled = torch.compile(resumed["model"])
        assert hotrow.torch.resume(client, tmp_path, {**resumed, "model": compiled}) == {"next": 3}
        train(resumed, range(3, 6))
        assert resumed["model"].bag.table.digest() == job["model"].bag.table.digest()
    for ours, theirs in zip(resumed["model"].parameters(), job["model"].parameters(), strict=True):
        assert torch.equal(ours, theirs)


def test_tensors_of_any_kind_come_back_exactly(embedded, device, tmp_path):
    values = {
        "mask": torch.tensor([-math.inf, math.nan, 1], device=device),
        "list": [torch.ones(3, dtype=torch.bfloat16), (torch.tensor([True, False, True]),)],
        "doubles": torch.rand(2, 3, dtype=torch.float64).T,
        "floats": torch.rand(2, 3, device=device).T,
        "random": torch.get_rng_state(),
        "small": {1: torch.empty(0), 2: torch.tensor(2**62), 3: torch.eye(2)[1:, 0]},
        "complex": torch.rand(2, dtype=torch.complex64).conj(),
        "sparse": torch.eye(3).to_sparse(),
        "alike": {1: torch.ones(2), "1": torch.zeros(2), "1#2": torch.rand(2)},
        "alike/1": torch.full((2,), 9),
        "torch": torch.ones(3),
        "\0\udc80" + "é" * 2000: torch.ones(4),
    }
    hotrow.torch.save(embedded, tmp_path, {"floats": torch.ones(5)})
    hotrow.torch.load(embedded, tmp_path, {})
    hotrow.torch.save(embedded, tmp_path, values)
    found = hotrow.torch.load(embedded, tmp_path, {})
    torch.testing.assert_close(found, values, rtol=0, atol=0, equal_nan=True, check_device=False)


def test_a_mismatch_is_refused_before_anything_changes(embedded, tmp_path):
    job = make_job(embedded, "t")
    hotrow.torch.save(embedded, tmp_path / "whole", job)
    embedded.save(tmp_path / "tables")
    train(job, [0])
    before = job["model"].bag.table.digest()
    for path, objects, message in [
        ("tables", job, "not from hotrow.torch.save"),
        ("whole", {"net": job["model"]}, "has no 'net'"),
        ("whole", {"model": nn.Linear(1, 1)}, r"'model' has bias: \(1,\), but .* has none"),
        ("whole", make_job(embedded, "u"), "has no table 'u'"),
        ("whole", make_job(hotrow.connect(device="cpu"), "t"), "another client"),
        ("whole", {"dense": job["sparse"]}, "groups of sizes"),
    ]:
        with pytest.raises(InvalidArgument, match=message):
            hotrow.torch.load(embedded, tmp_path / path, objects)
    assert job["model"].bag.table.digest() == before
    with pytest.raises(InvalidArgument, match="weights_only"):
        hotrow.torch.save(embedded, tmp_path / "whole", {"array": np.ones(2)})


def test_a_checkpoint_holds_nothing_of_an_earlier_one(embedded, device, tmp_path):
    hotrow.torch.save(embedded, tmp_path, {"history": torch.zeros(100_000)}, step=0)
    small = {"history": torch.ones(2)}
    assert hotrow.torch.save(embedded, tmp_path, small, step=1).bytes < 10_000
    embedded.close()
    with hotrow.connect(device=device) as restarted:
        hotrow.torch.load(restarted, tmp_path / "step-000000000", {})
        assert hotrow.torch.save(restarted, tmp_path, small, step=2).bytes < 10_000


def test_a_full_shard_saves_and_loads_a_model_and_evicts_nothing_for_it(device, tmp_path):
    with hotrow.connect(device="cpu", memory=16 << 20) as client:
        embedding = hotrow.torch.Embedding(client, "t", 64, policy=hotrow.RowPolicy(eviction="lru"))
        model = nn.ModuleList([embedding, nn.Linear(2048, 2048, device=device)])
        optimizer = hotrow.torch.SparseOptimizer(model, hotrow.SGD())
        for first in range(0, 2**16, 512):
            embedding(torch.arange(first, first + 512)).sum().backward()
            optimizer.step()
        assert embedding.table.occupancy().evicted > 0
        before, weight = embedding.table.digest(), model[1].weight.detach().clone()
        hotrow.torch.save(client, tmp_path, {"model": model})
        assert embedding.table.digest() == before
        model[1].reset_parameters()
        hotrow.torch.load(client, tmp_path, {"model": model})
        assert torch.equal(model[1].weight, weight)


def test_loading_reads_a_checkpoint_once(embedded, tmp_path):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    state = {"model": nn.Sequential(*(nn.Linear(128, 128) for _ in range(30)))}
    size = hotrow.torch.save(embedded, tmp_path, state).bytes
    before = bytes_read()
    hotrow.torch.load(embedded, tmp_path, state)
    assert size <= bytes_read() - before < 1.2 * size


def export(source, *options):
    command = [os.environ["HOTROW_PROGRAM"], "checkpoint", "export", source, source / "out"]
    subprocess.run([*command, *options], check=True, timeout=60, capture_output=True)
    return load_file(source / "out/model.safetensors")


@pytest.mark.parametrize("dtype", ["fp32", "fp16"])
def test_an_export_holds_all_but_the_optimizers(embedded, tmp_path, dtype):
    job = make_job(embedded, "t")
    job["model"].register_buffer("flags", torch.tensor([True, False, True]))
    job["model"].register_buffer("mask", torch.tensor([-math.inf, 0.1]))
    job["model"].register_buffer("scale", torch.ones((), dtype=torch.bfloat16))
    train(job, [0])
    head = nn.Linear(1, 1)
    hotrow.torch.save(embedded, tmp_path, {**job, "training": head, "seen": torch.ones(3)})
    exported = export(tmp_path, "--dtype", dtype)
    assert len(exported.pop("t/keys")) == len(exported.pop("t/vectors")) == 30
    expected = {f"model/{k}": v for k, v in job["model"].state_dict().items() if "bag" not in k}
    expected |= {f"_training/{key}": value for key, value in head.state_dict().items()}
    expected["seen"] = torch.ones(3)
    if dtype == "fp16":
        expected = {k: v.half() if v.dtype == torch.float32 else v for k, v in expected.items()}
    torch.testing.assert_close(exported, expected, rtol=0, atol=0, check_device=False)


def test_the_dense_state_loads_beside_a_trainer_and_leaves_it_alone(cluster, name, tmp_path):
    with cluster.connect() as trainer, cluster.connect() as other:
        job = make_job(trainer, table := name())
        train(job, [0])
        hotrow.torch.save(trainer, tmp_path, {**job, "epoch": 1})
        saved = [each.clone() for each in hotrow.torch.dense_parameters(job["model"])]
        train(job, [1])
        rows = job["model"].bag.table
        before = rows.digest(), rows.stats()

        model = Model(other)
        model.bag = hotrow.torch.EmbeddingBag(other, table, 4)
        model.top = nn.Sequential(nn.BatchNorm1d(4), model.top)
        assert hotrow.torch.load(other, tmp_path, {"model": model}, tables=False)["epoch"] == 1
        loaded = list(hotrow.torch.dense_parameters(model))
        torch.testing.assert_close(loaded, saved, rtol=0, atol=0, check_device=False)
        hotrow.torch.load(trainer, tmp_path, job, tables=False)
        assert (rows.digest(), rows.stats()) == before


def test_resume_passes_over_damaged_dense_state_before_any_table_changes(embedded, tmp_path):
    job = make_job(embedded, "t")
    for step in range(2):
        train(job, [step])
        newest = Path(hotrow.torch.save(embedded, tmp_path, {**job, "at": step}, step=step).path)
    part = next(p for p in newest.glob("part*") if b"training/torch" in p.read_bytes())
    part.write_bytes(part.read_bytes()[:-1] + b"?")
    train(job, [2])
    before = job["model"].bag.table.digest()
    with pytest.raises(hotrow.DataLoss, match=part.name):
        hotrow.torch.load(embedded, tmp_path, job)
    assert job["model"].bag.table.digest() == before
    train(job, [3])
    assert hotrow.torch.resume(embedded, tmp_path, job) == {"at": 0}


@pytest.mark.parametrize("tables", [True, False])
@pytest.mark.parametrize("stage", ["reading", "model", "dense", "schedule"])
def test_a_load_that_was_cut_short_cannot_be_saved_or_used(
    embedded, tmp_path, monkeypatch, tables, stage
):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    job = make_job(embedded, "t")
    train(job, [0])
    hotrow.torch.save(embedded, tmp_path, job)
    manifest = (tmp_path / "manifest.json").read_bytes()
    train(job, [1])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        target = (job[stage], "load_state_dict") if stage in job else (embedded, "read_checkpoint")
        patch.setattr(*target, interrupt)
        hotrow.torch.load(embedded, tmp_path, job, tables=tables)
    assert hotrow.torch.resume(embedded, tmp_path / "nothing", job) is None
    for use in (
        lambda: hotrow.torch.save(embedded, tmp_path, job),
        lambda: embedded.save(tmp_path),
        lambda: train(job, [2]),
        job["model"].state_dict,
    ):
        with pytest.raises(Unavailable, match="was cut short, so load again"):
            use()
    assert (tmp_path / "manifest.json").read_bytes() == manifest
    hotrow.torch.load(embedded, tmp_path, job, tables=tables)
    hotrow.torch.save(embedded, tmp_path, job)


# Every later version must pass this, with these files and these values.
def test_a_checkpoint_of_format_1_opens_whole_and_trains_on(embedded, device, tmp_path):
    fixture = Path(__file__).parents[1] / "fixtures/format-1/torch"
    bag = hotrow.torch.EmbeddingBag(embedded, "t", 2)
    model = nn.Sequential(bag, nn.BatchNorm1d(2), nn.Linear(2, 1)).to(device)
    dense = torch.optim.Adam(model.parameters())
    sparse = hotrow.torch.SparseOptimizer(model, hotrow.Adagrad())
    job = {"model": model, "dense": dense, "sparse": sparse}
    for tables in (False, True):
        others = hotrow.torch.load(embedded, fixture, job, tables=tables)
        assert (others["epoch"], others["history"].tolist()) == (1, [1, math.inf, 3])
        assert (model[2].bias.item(), len(bag.table)) == (0.4474700093269348, 4 * tables)
    assert bag.table.digest() == 0x1C240E1FFE79D970

    ids = torch.tensor([[1, 2], [2, -3], [4, 4]], device=device)
    (model(ids)[:, 0] - torch.arange(3, device=device)).square().sum().backward()
    dense.step()
    sparse.step()
    outputs = model.eval()(ids)[:, 0].tolist()
    assert outputs == pytest.approx([0.47152638, 0.92229223, 0.41121584], rel=1e-4)
    # Of its variables, only the one that the job had declared goes on to the next checkpoint.
    hotrow.torch.save(embedded, tmp_path, job)
    assert list(embedded.read_checkpoint(tmp_path, variables=True).variables) == ["own"]
