import math
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from twins import Model

import hotrow
from hotrow import InvalidArgument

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
        "small": {1: torch.empty(0), 2: torch.tensor(2**62)},
    }
    hotrow.torch.save(embedded, tmp_path, {"floats": torch.ones(5)})
    hotrow.torch.save(embedded, tmp_path, values)
    with hotrow.connect(device="cpu") as client:
        found = hotrow.torch.load(client, tmp_path, {})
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


def test_state_dict_never_pretends_to_hold_the_rows(embedded):
    model = Model(embedded, "t")
    model(model.batch(0)).backward()
    with pytest.warns(UserWarning, match="does not hold the rows"):
        state = model.state_dict()
    assert list(state) == ["top.weight", "top.bias"]
    assert model.sparse.state_dict() == {"state": {}, "param_groups": [{"lr": 0.1, "params": [0]}]}
    model.load_state_dict(state)
    with pytest.raises(RuntimeError, match=r"Unexpected key.*bag\.weight"):
        model.load_state_dict(Model(embedded).state_dict())
