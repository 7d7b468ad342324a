"""Models that have changed since they were trained, and models that only serve."""

import gc

import pytest
import torch
from torch import nn

import hotrow
from hotrow import InvalidArgument

IDS = torch.tensor([1, 2, 3])


class Towers(nn.Module):
    def __init__(self, client, **dims):
        super().__init__()
        self.tables = nn.ModuleDict(
            {name: hotrow.torch.Embedding(client, name, dim) for name, dim in dims.items()}
        )
        self.join = nn.Linear(sum(dims.values()), 3)
        self.top = nn.Linear(3, 1)

    def forward(self, ids):
        return self.top(self.join(torch.cat([each(ids) for each in self.tables.values()], 1)))


def make_job(client, **dims):
    model = Towers(client, **dims)
    sparse = hotrow.torch.SparseOptimizer(model, hotrow.Adagrad(lr=0.1))
    return {"model": model, "sparse": sparse, "dense": torch.optim.Adam(model.parameters())}


def step(job):
    job["model"](IDS).sum().backward()
    for name in ("sparse", "dense"):
        job[name].step()
        job[name].zero_grad()


@pytest.fixture
def saved(embedded, tmp_path):
    job = make_job(embedded, kept=2, lost=2, widened=2)
    step(job)
    hotrow.torch.save(embedded, tmp_path, {**job, "epoch": 4})
    return job


def test_a_changed_model_loads_what_fits_and_says_what_did_not(saved, tmp_path, caplog):
    with hotrow.connect(device="cpu") as client:
        job = make_job(client, kept=2, gained=2, widened=4)
        model = job["model"]
        with pytest.raises(InvalidArgument, match="'widened'"):
            hotrow.torch.load(client, tmp_path, job)
        join = model.join.weight.clone()
        loaded = hotrow.torch.load(client, tmp_path, job, strict=False)

        assert loaded == {"epoch": 4}
        assert loaded.missing_tables == ["gained"]
        assert loaded.unexpected_tables == ["lost"]
        assert loaded.mismatched_tables == ["widened"]
        assert (loaded.missing, loaded.unexpected) == ([], [])
        assert loaded.mismatched == ["model.join.weight", "dense"]
        assert "missing tables ['gained']" in caplog.text
        assert client.tables() == ["gained", "kept", "widened"]
        assert model.tables.kept.table.digest() == saved["model"].tables.kept.table.digest()
        assert len(model.tables.widened.table) == 0
        assert torch.equal(model.top.weight, saved["model"].top.weight)
        assert torch.equal(model.join.weight, join)
        step(job)
        hotrow.torch.save(client, tmp_path / "next", job)
        assert hotrow.torch.load(client, tmp_path / "next", job, strict=False).summary() == ""


def test_a_strict_load_refuses_a_new_table_and_says_what_to_do(saved, tmp_path):
    with hotrow.connect(device="cpu") as client:
        job = make_job(client, kept=2, gained=2, widened=2)
        with pytest.raises(InvalidArgument, match=r"no table 'gained'.*strict=False"):
            hotrow.torch.load(client, tmp_path, job)
        assert len(job["model"].tables.kept.table) == 0


def test_a_model_that_fits_loads_whole_without_strict(saved, tmp_path, caplog):
    with hotrow.connect(device="cpu") as client:
        job = make_job(client, kept=2, lost=2, widened=2)
        assert hotrow.torch.load(client, tmp_path, job, strict=False).summary() == ""
        for each in (job, saved):
            step(each)
        assert torch.equal(job["model"](IDS), saved["model"](IDS))
    assert caplog.text == ""


def test_a_table_that_is_widened_trains_in_a_new_module(saved, embedded):
    before = saved["model"].tables.widened.table.read(IDS)
    embedded.open_table("widened").resize(4)
    with pytest.raises(InvalidArgument, match="widened"):
        saved["model"](IDS)
    embedded.open_table("lost").drop()
    job = make_job(embedded, kept=2, lost=3, widened=4)
    widened = job["model"].tables.widened.table
    assert torch.equal(widened.read(IDS)[:, :2], before)
    before = widened.read(IDS)
    step(job)
    assert (widened.read(IDS) != before).all()


def test_a_model_serves_from_a_follower(saved, embedded, tmp_path):
    hotrow.torch.save(embedded, tmp_path / "series", saved, step=1)
    with hotrow.local_cluster(2, device="cpu", follow=tmp_path / "series") as cluster:
        reader = hotrow.torch.connect(cluster.addresses, read_only=True, device="cpu")
        model = Towers(reader, kept=2, lost=2, widened=2)
        hotrow.torch.load(reader, reader.followed().path, {"model": model}, tables=False)
        with pytest.raises(InvalidArgument, match=r"read-only.*eval\(\)"):
            model(IDS)
        assert torch.equal(model.eval()(IDS), saved["model"](IDS))
        keys, scores = model.tables.kept.table.top_k(torch.ones(1, 2), 2)
        assert torch.equal(scores[0], model.tables.kept(keys[0]).sum(1))


def train_on(module, optimizer, ids):
    for chunk in ids.split(10):
        module(chunk).sum().backward()
        optimizer.step()


@pytest.mark.parametrize("is_own_handle", [True, False])
def test_a_module_follows_a_policy_that_is_set_before_its_optimizer(embedded, is_own_handle):
    module = hotrow.torch.Embedding(embedded, "t", 2)
    table = module.table if is_own_handle else embedded.open_table("t")
    table.set_policy(hotrow.RowPolicy(eviction="lru", max_rows=50))
    train_on(module, hotrow.torch.SparseOptimizer(module, hotrow.Adagrad()), torch.arange(200))
    assert 20 <= len(module.table) <= 50


def test_convert_gives_its_tables_a_policy(embedded):
    policy = hotrow.RowPolicy(eviction="lru", max_rows=50)
    with pytest.raises(InvalidArgument, match="has 60 rows, and the policy's max_rows is 50"):
        hotrow.torch.convert(embedded, nn.Embedding(60, 2), policy=policy)
    assert embedded.tables() == []
    module = hotrow.torch.convert(embedded, nn.Embedding(20, 2), policy=policy)
    train_on(module, hotrow.torch.SparseOptimizer(module, hotrow.Adagrad()), torch.arange(200))
    assert 20 <= len(module.table) <= 50


def test_a_widened_table_is_converted_from_the_meta_device(saved, tmp_path):
    with hotrow.connect(device="cpu") as client:
        client.restore(tmp_path, tables=["widened"])
        client.open_table("widened").resize(4)
        with pytest.raises(InvalidArgument, match="convert it from the meta device"):
            hotrow.torch.convert(client, nn.ModuleDict({"widened": nn.Embedding(9, 4)}))
        gc.collect()
        plain = nn.ModuleDict({"widened": nn.Embedding(9, 4, device="meta")})
        rows = hotrow.torch.convert(client, plain).widened(IDS)
        assert torch.equal(rows[:, :2], saved["model"].tables.widened(IDS))
