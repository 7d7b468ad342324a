"""Tables in state dicts, and the other calls that replace a table's rows or optimizer state."""

import copy
import io

import pytest
import torch
from torch import nn
from twins import DIM, IDS, OPTIMIZERS, Model, assert_close, rows_of

import hotrow
from hotrow import InvalidArgument
from hotrow.torch import Embedding, SparseOptimizer, configure_state_dict

pytestmark = pytest.mark.on_each_device


def train(model, steps, first_id=0):
    for step in steps:
        model(model.batch(step) + first_id).backward()
        model.step()


def through_a_file(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def ones(client, name, count=4):
    """A module with rows of ones, of which the first has been trained to zero."""
    rows = torch.ones(count, 1, device=client.device)
    embedding = Embedding.from_pretrained(client, name, rows, freeze=False)
    optimizer = SparseOptimizer(embedding, hotrow.Adagrad(lr=1))
    embedding(torch.tensor(0, device=client.device)).backward()
    optimizer.step()
    return embedding


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("order", [("model", "sparse"), ("sparse", "model")])
@pytest.mark.parametrize("target", ["the same model", "a new one", "one with other rows"])
def test_training_goes_on_to_the_bit(client, device, name, optimizer, order, target):
    model = Model(client, table := name(), optimizer)
    train(model, range(3))
    train(model, [3], first_id=2**62)
    saved = through_a_file({"model": model.state_dict(), "sparse": model.sparse.state_dict()})
    train(model, range(4, 7))
    expected = model.bag.table.digest()

    with hotrow.connect(device=device) as other:
        if target != "the same model":
            model = Model(other, table, optimizer)
        if target != "a new one":
            train(model, [8, 9], first_id=IDS // 2)
        for key in order:
            (model if key == "model" else model.sparse).load_state_dict(saved[key])
        train(model, range(4, 7))
        assert model.bag.table.digest() == expected


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("loaded", ["model", "sparse"])
def test_each_dict_leaves_the_others_part_alone(client, name, optimizer, loaded):
    models = Model(client, name(), optimizer), Model(client, None, optimizer)
    for model in models:
        part = model if loaded == "model" else model.sparse
        train(model, range(2))
        best = copy.deepcopy(part.state_dict())
        train(model, range(2, 4))
        part.load_state_dict(best)
        train(model, range(4, 6))
    assert_close(*(model.state() for model in models))


def test_rows_that_came_later_are_gone_and_their_state_too(client, device, name):
    embedding = Embedding(client, name(), 1, initializer=hotrow.Ones(), device=device)
    optimizer = SparseOptimizer(embedding, hotrow.Adagrad(lr=1))
    empty = through_a_file([embedding.state_dict(), optimizer.state_dict()])
    key = torch.tensor(5, device=device)
    for expected in (0, -1):
        embedding(key).backward()
        optimizer.step()
        assert embedding.table.read(5) == expected
        optimizer.load_state_dict(empty[1])
    embedding.load_state_dict(empty[0])
    assert len(embedding.table) == 0


def test_collections_and_shared_tables(client, device, name):
    def make(first, second):
        configs = [
            hotrow.torch.EmbeddingBagConfig(first, 2, ["a"]),
            hotrow.torch.EmbeddingBagConfig(second, 3, ["b"], "mean"),
        ]
        collection = hotrow.torch.EmbeddingBagCollection(client, configs)
        return nn.ModuleList([collection, Embedding(client, first, 2, padding_idx=1)]).to(device)

    def outputs(model):
        ids = torch.tensor([[1, -7], [2**63 - 1, -(2**63)]], device=device)
        return model[0]({"a": ids, "b": ids}).values(), model[1](ids)

    model = make(name(), name())
    expected, state = outputs(model), model.state_dict()
    for module in hotrow.torch._table_module.table_modules(model):
        module.table.clear()
    assert not outputs(model.eval())[0].any()
    model.load_state_dict(state)
    assert_close(outputs(model), expected, rtol=0, atol=0)


def test_loaded_rows_do_not_expire_at_once(embedded, device):
    embedding = Embedding(embedded, "t", 1, policy=hotrow.RowPolicy(expiry_steps=8), device=device)
    optimizer = SparseOptimizer(embedding, hotrow.SGD())

    def step(key):
        embedding(torch.tensor(key, device=device)).backward()
        optimizer.step()

    for _ in range(30):
        step(0)
    saved = embedding.state_dict(), optimizer.state_dict()
    embedding.table.clear()
    embedding.load_state_dict(saved[0])
    optimizer.load_state_dict(saved[1])
    for _ in range(3):
        step(1)
    assert (len(embedding.table), embedding.table.stats().steps) == (2, 33)


def test_a_dict_without_the_tables_is_refused(embedded):
    model = Model(embedded, "t")
    dense = {key: value for key, value in model.state_dict().items() if key.startswith("top")}
    with pytest.raises(RuntimeError, match=r'Missing key.*"bag\.ids", "bag\.rows"'):
        model.load_state_dict(dense)
    assert model.load_state_dict(dense, strict=False).missing_keys == ["bag.ids", "bag.rows"]
    with pytest.raises(RuntimeError, match="only be loaded together"):
        model.load_state_dict({"bag.rows": torch.ones(IDS, DIM)}, strict=False)
    with pytest.raises(RuntimeError, match=r"Unexpected key.*bag\.weight"):
        model.load_state_dict(Model(embedded).state_dict())
    with pytest.raises(InvalidArgument, match="lacks the optimizer state of table 't'"):
        model.sparse.load_state_dict({**model.sparse.state_dict(), "state": {}})


@pytest.mark.parametrize(
    ("ids", "rows", "message"),
    [
        ([0.0], [[1.0]], "int64"),
        ([0, 1], [[1.0]], "a row for each of 2 ids"),
        ([0], [[1.0, 2.0]], "has dim 1, not 2"),
        ([0], [[torch.nan]], "NaN or Inf"),
        ([3, 0, 3], [[1.0]] * 3, "repeat an id"),
    ],
)
def test_bad_rows_are_refused_before_anything_changes(embedded, ids, rows, message):
    embedding = ones(embedded, "t")
    before = embedding.table.digest()
    with pytest.raises(InvalidArgument, match=message):
        embedding.load_state_dict({"ids": torch.tensor(ids), "rows": torch.tensor(rows)})
    assert embedding.table.digest() == before


def test_rows_that_an_evicting_table_cannot_keep_are_not_lost_silently(embedded):
    policy = hotrow.RowPolicy(eviction="lru", max_rows=64)
    state = Embedding.from_pretrained(embedded, "all", torch.ones(1000, 1)).state_dict()
    with pytest.raises(hotrow.OutOfMemory):
        Embedding(embedded, "t", 1, policy=policy).load_state_dict(state)
    with pytest.raises(hotrow.OutOfMemory):
        Embedding.from_pretrained(embedded, "u", state["rows"], policy=policy)


def test_a_table_with_admission_takes_all_its_rows_back(client, name):
    model = Model(client, name())
    train(model, range(2))
    policy = hotrow.RowPolicy(admission=3)
    bag = hotrow.torch.EmbeddingBag(client, name(), DIM, policy=policy)
    sparse = SparseOptimizer(bag, hotrow.Adagrad())
    sparse.load_state_dict(model.sparse.state_dict())
    bag.load_state_dict(model.bag.state_dict())
    assert_close(bag.state_dict(), model.bag.state_dict())
    assert_close(
        sparse.state_dict()["state"][0]["state"], model.sparse.state_dict()["state"][0]["state"]
    )


@pytest.mark.parametrize(("loaded", "call"), [("model", "assign"), ("sparse", "set_steps")])
def test_a_load_that_was_cut_short_cannot_be_saved_or_used(
    embedded, tmp_path, monkeypatch, loaded, call
):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    model = Model(embedded, "t")
    part = model if loaded == "model" else model.sparse
    state = part.state_dict()
    hotrow.torch.save(embedded, tmp_path, {"model": model})
    for mend in (
        lambda: part.load_state_dict(state),
        lambda: hotrow.torch.load(embedded, tmp_path, {"model": model}),
    ):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(hotrow.Table, call, interrupt)
            part.load_state_dict(state)
        for use in (part.state_dict, lambda: train(model, [0]), lambda: embedded.save(tmp_path)):
            with pytest.raises(hotrow.Unavailable, match="of table 't' was cut short"):
                use()
        mend()
        train(model, [0])


def test_rows_may_come_in_any_order_and_on_any_device(embedded, device):
    embedding = ones(embedded, "t")
    state = {"ids": torch.tensor([2, 0]), "rows": torch.tensor([[7], [5]], dtype=torch.bfloat16)}
    embedding.load_state_dict({key: value.to(device) for key, value in state.items()})
    assert rows_of(embedding, 4).tolist() == [[5], [0], [7], [0]]


@pytest.mark.parametrize("other", [hotrow.Adamax(), hotrow.Adam(beta1=0.5)])
def test_the_state_of_another_optimizer_is_refused(embedded, other):
    state = SparseOptimizer(Embedding(embedded, "t", 1), hotrow.Adam(lr=5)).state_dict()
    optimizer = SparseOptimizer(Embedding(embedded, "u", 1), other)
    with pytest.raises(InvalidArgument, match=r"the state is of .*Adam"):
        optimizer.load_state_dict(state)
    assert optimizer.param_groups[0]["lr"] == other.lr


def test_a_table_past_the_limit_raises_unless_it_is_left_out(embedded):
    model, size = Model(embedded, "t"), IDS * (8 + 4 * DIM)
    configure_state_dict(model, limit=size)
    assert "bag.rows" in model.state_dict() and model.sparse.state_dict()["state"]
    configure_state_dict(model, limit=size - 1)
    for part in (model, model.sparse):
        with pytest.raises(InvalidArgument, match=r"hotrow\.torch\.save"):
            part.state_dict()
    configure_state_dict(model, tables=False, limit=0)
    dense, sparse = model.state_dict(), model.sparse.state_dict()
    assert (list(dense), sparse["state"]) == (["top.weight", "top.bias"], {0: {}})
    train(model, [0])
    before = model.bag.table.digest()
    model.load_state_dict(dense)
    model.sparse.load_state_dict(sparse)
    assert model.bag.table.digest() == before


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_second_optimizer_for_a_module_starts_afresh(client, name, optimizer):
    ours, plain = Model(client, name(), optimizer), Model(client, None, optimizer)
    own, theirs = OPTIMIZERS[optimizer]
    for steps in (range(3), range(3, 6)):
        ours.sparse, plain.sparse = SparseOptimizer(ours, own), theirs(plain.bag.parameters(), 0.1)
        train(ours, steps)
        train(plain, steps)
    assert_close(ours.state(), plain.state())


def test_a_first_optimizer_goes_on_with_restored_state(embedded, device, tmp_path):
    expected = ones(embedded, "t").table.digest()
    embedded.save(tmp_path)
    with hotrow.connect(device=device) as client:
        client.restore(tmp_path)
        embedding = Embedding(client, "t", 1)
        for _ in range(2):
            SparseOptimizer(embedding, hotrow.Adagrad(lr=1))
        assert embedding.table.digest() == expected


def test_from_pretrained_leaves_nothing_of_the_old_table(client, name):
    table = name()
    first = ones(client, table).table.digest()
    assert ones(client, table).table.digest() == first
    for count in (4, 2):
        frozen = Embedding.from_pretrained(client, table, torch.full((count, 1), 5.0))
        assert rows_of(frozen, 4).tolist() == [[5]] * count + [[0]] * (4 - count)
    assert not frozen(torch.tensor(0)).requires_grad


def test_a_restarted_job_resumes_over_its_pretrained_rows(device, tmp_path):
    with hotrow.local_cluster(2, device=device, data_dir=tmp_path) as cluster:
        digests = []
        for attempt in range(2):
            client = cluster.connect()
            model = Model(client, "t")
            state = {"model": model, "sparse": model.sparse}
            assert (hotrow.torch.resume(client, "run", state) is None) == (attempt == 0)
            if attempt == 0:
                train(model, range(2))
                hotrow.torch.save(client, "run", state, step=2)
            train(model, range(2, 4))
            digests.append(model.bag.table.digest())
            client.abandon()
    assert digests[0] == digests[1]


def test_from_pretrained_does_not_undo_a_restore(embedded, device, tmp_path):
    expected = ones(embedded, "t").table.digest()
    embedded.save(tmp_path)
    with hotrow.connect(device=device) as client:
        client.restore(tmp_path)
        with pytest.raises(InvalidArgument, match="Build the model before you restore"):
            ones(client, "t")
        assert Embedding(client, "t", 1).table.digest() == expected


def test_a_second_job_cannot_replace_the_rows_of_a_live_trainer(cluster, name):
    trained, frozen, matrix = name(), name(), torch.rand(50, 2)
    with cluster.connect() as trainer, cluster.connect() as other:
        Embedding.from_pretrained(trainer, frozen, matrix)(torch.tensor(0))
        embedding = ones(trainer, trained)
        before = embedding.table.digest()
        with pytest.raises(InvalidArgument, match="training"):
            ones(other, trained)
        with pytest.raises(InvalidArgument, match="training"):
            Embedding(other, trained, 1).load_state_dict(embedding.state_dict())
        assert embedding.table.digest() == before
        shared = Embedding.from_pretrained(other, frozen, matrix)
        assert torch.equal(rows_of(shared, 50), matrix)


def test_what_a_subclass_adds_is_saved_and_loaded(embedded, device, tmp_path):
    embedding = Embedding(embedded, "t", 2, device=device)
    embedding.scale = nn.Parameter(torch.ones(1))
    embedding.register_buffer("count", torch.ones(1))
    embedding.norm = nn.LayerNorm(2, bias=False)
    added = [embedding.scale, embedding.count, embedding.norm.weight]
    assert len(list(hotrow.torch.dense_parameters(embedding))) == 2
    state = copy.deepcopy(embedding.state_dict())
    hotrow.torch.save(embedded, tmp_path, {"model": embedding})
    for load in (
        lambda: embedding.load_state_dict(state),
        lambda: hotrow.torch.load(embedded, tmp_path, {"model": embedding}),
    ):
        for tensor in added:
            nn.init.zeros_(tensor)
        load()
        assert all((tensor == 1).all() for tensor in added)


def test_a_new_model_and_optimizer_start_its_state_afresh(client, device, name):
    table = name()
    weights = ones(client, table).state_dict()
    embedding = Embedding(client, table, 1, device=device)
    embedding.load_state_dict(weights)
    optimizer = SparseOptimizer(embedding, hotrow.Adagrad(lr=1))
    embedding(torch.tensor(0, device=device)).backward()
    optimizer.step()
    assert embedding.table.pull([0]).item() == pytest.approx(-1)
