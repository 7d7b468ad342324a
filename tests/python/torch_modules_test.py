"""Each module against PyTorch's own, which stays on the CPU."""

import copy
import itertools
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from twins import OPTIMIZERS, assert_close, rows_of

import hotrow
from hotrow import InvalidArgument
from hotrow.torch import (
    Embedding,
    EmbeddingBag,
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    SparseOptimizer,
)

pytestmark = pytest.mark.on_each_device

CASES = range(25)
STEPS = range(4)


def draw_ids(draw, count, *shape):
    ids = torch.randint(count, shape, dtype=draw.choice([torch.int64, torch.int32]))
    return ids.mT.contiguous().mT if len(shape) > 1 and draw.random() < 0.3 else ids


def draw_bags(draw, count, samples):
    """Ids, and offsets that include the last."""
    offsets = torch.tensor([0, *itertools.accumulate(draw.choices([0, 1, 2, 7], k=samples))])
    ids = draw_ids(draw, count, int(offsets[-1]))
    return ids, offsets.to(ids.dtype)


def moved(tensors, device):
    """Copies with the same strides, through which gradients flow back."""
    return tuple(None if each is None else each.to(device) for each in tensors)


def follow(draw, ours, theirs, optimizer, outputs):
    """Trains both on what `outputs` gives for each, and compares them at every step."""
    own, their_kind = OPTIMIZERS[optimizer]
    optimizers = SparseOptimizer(ours, own), their_kind(nn.ModuleList(theirs).parameters(), lr=0.1)
    for _ in STEPS:
        found, expected, *inputs = outputs()
        assert_close(found, expected.to(ours[0].table.client.device))
        # A plain sum gives a gradient with strides of 0. Positive ones never cancel.
        factors = None if draw.random() < 0.3 else torch.rand(expected.shape) + 0.5
        for output, each in zip((found, expected), optimizers, strict=True):
            each.zero_grad()
            (output if factors is None else output * factors.to(output.device)).sum().backward()
            each.step()
        for own_input, their_input in inputs:
            assert_close(own_input.grad, their_input.grad)
        for own_module, their_module in zip(ours, theirs, strict=True):
            assert_close(rows_of(own_module, len(their_module.weight)), rows_of(their_module))


def start(case):
    draw = random.Random(case)
    torch.manual_seed(case)
    count = draw.choice([1, 5, 200])
    padding_idx = draw.choice([None, None, 0, -1])
    return draw, torch.randn(count, draw.choice([1, 3, 16, 67])), padding_idx


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("case", CASES)
def test_embedding(client, device, name, optimizer, case):
    draw, rows, padding_idx = start(case)
    options = {"freeze": False, "padding_idx": padding_idx, "sparse": optimizer != "SGD"}
    ours = Embedding.from_pretrained(client, name(), rows.to(device), **options)
    theirs = nn.Embedding.from_pretrained(rows, **options)

    def outputs():
        # PyTorch's sparse gradient fails for a scalar id with padding.
        axes = draw.randint(0 if padding_idx is None else 1, 3)
        ids = draw_ids(draw, len(rows), *draw.choices([0, 1, 2, 3, 9], k=axes))
        return ours(ids.to(device)), theirs(ids)

    follow(draw, [ours], [theirs], optimizer, outputs)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("case", CASES)
def test_embedding_bag(client, device, name, optimizer, case):
    draw, rows, padding_idx = start(case)
    # PyTorch has no sparse gradient for a maximum.
    mode = draw.choice(["sum", "sum", "mean", "mean" if optimizer == "SparseAdam" else "max"])
    has_last = draw.random() < 0.5
    options = {"freeze": False, "padding_idx": padding_idx, "include_last_offset": has_last}
    options |= {} if mode == "mean" else {"mode": mode}
    ours = EmbeddingBag.from_pretrained(client, name(), rows.to(device), **options)
    theirs = nn.EmbeddingBag.from_pretrained(rows, sparse=mode != "max", **options)

    def outputs():
        if draw.random() < 0.3:
            ids, offsets = draw_ids(draw, len(rows), draw.randint(1, 5), draw.randint(1, 5)), None
        else:
            ids, offsets = draw_bags(draw, len(rows), draw.randint(1, 9))
            offsets = offsets if has_last else offsets[:-1]
        if mode != "sum" or draw.random() < 0.3:
            return ours(*moved((ids, offsets), device)), theirs(ids, offsets)
        own = (torch.rand(ids.shape) + 0.1).requires_grad_(draw.random() < 0.5)
        their = copy.deepcopy(own)
        found = ours(*moved((ids, offsets, own), device))
        return found, theirs(ids, offsets, their), (own, their)

    follow(draw, [ours], [theirs], optimizer, outputs)


def keyed_jagged_tensor(features):
    """This runs on a GPU too. torchrec_test.py uses the real class, with FBGEMM's CPU build."""
    ids, offsets, weights = zip(*features.values(), strict=True)
    lengths = torch.cat([each.diff() for each in offsets])
    return SimpleNamespace(
        keys=lambda: list(features),
        values=lambda: torch.cat(ids),
        offsets=lambda: torch.cat([lengths.new_zeros(1), lengths.cumsum(0)]),
        offset_per_key=lambda: [0, *itertools.accumulate(map(len, ids))],
        stride=lambda: len(offsets[0]) - 1,
        weights_or_none=lambda: None if weights[0] is None else torch.cat(weights),
    )


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("case", CASES)
def test_collection(client, device, name, optimizer, case):
    draw, _, _ = start(case)
    is_weighted = draw.random() < 0.4
    poolings = ["sum"] if is_weighted else ["sum", "mean"]
    configs = [
        EmbeddingBagConfig(
            name(),
            draw.choice([1, 5, 16]),
            [name() for _ in range(draw.randint(1, 3))],
            draw.choice(poolings),
        )
        for _ in range(draw.randint(1, 4))
    ]
    ours = EmbeddingBagCollection(client, configs, is_weighted, device)
    theirs = [
        nn.EmbeddingBag.from_pretrained(
            ours.embedding_bags[config.name].table.pull(torch.arange(20)),
            freeze=False,
            mode=config.pooling,
            sparse=True,
            include_last_offset=True,
        )
        for config in configs
    ]
    by_feature = {f: bag for c, bag in zip(configs, theirs, strict=True) for f in c.feature_names}

    def outputs():
        samples = draw.randint(1, 6)
        features = {}
        for feature in draw.sample([*by_feature, "unused"], len(by_feature) + 1):
            ids, offsets = draw_bags(draw, 20, samples)
            weights = (torch.rand(len(ids)) + 0.1).requires_grad_(case % 2 == 0)
            features[feature] = ids, offsets, weights if is_weighted else None
        own = {feature: moved(tensors, device) for feature, tensors in features.items()}
        pooled = ours(draw.choice([dict, keyed_jagged_tensor])(own))
        expected = {feature: bag(*features[feature]) for feature, bag in by_feature.items()}
        assert pooled.keys() == list(expected)
        assert pooled.values().shape[pooled.key_dim()] == sum(pooled.length_per_key())
        assert ours.embedding_bag_configs() == configs
        assert_close(pooled.to_dict(), expected, check_device=False)
        assert_close(
            {feature: pooled[feature] for feature in expected}, expected, check_device=False
        )
        return pooled.values(), torch.cat(list(expected.values()), dim=1)

    follow(draw, list(ours.embedding_bags.values()), theirs, optimizer, outputs)


def test_a_tables_name_may_be_one_that_a_module_cannot_have(embedded, device):
    configs = [EmbeddingBagConfig("a.b", 2, ["f"]), EmbeddingBagConfig("items", 3, ["f"])]
    collection = EmbeddingBagCollection(embedded, configs, device=device).requires_grad_(False)
    pooled = collection({"f": torch.tensor([1, 2], device=device)})
    assert (pooled.keys(), pooled.values().shape) == (["f@a.b", "f@items"], (2, 5))
    assert [collection.embedding_bags[each].table.name for each in ("a.b", "items")] == [
        "a.b",
        "items",
    ]


@pytest.mark.parametrize("paddings", [(0, 2), (None, 1), (1, 1)])
@pytest.mark.parametrize("features", [("f", "g"), ("f", "f")])
@pytest.mark.parametrize("form", [dict, keyed_jagged_tensor])
def test_each_table_of_a_collection_has_its_own_padding(embedded, device, paddings, features, form):
    draw, _, _ = start(0)
    configs = [
        EmbeddingBagConfig(name, 3, [feature], "mean", padding)
        for name, feature, padding in zip("ab", features, paddings, strict=True)
    ]
    ours = EmbeddingBagCollection(embedded, configs, device=device)
    theirs = [
        nn.EmbeddingBag.from_pretrained(
            bag.table.pull(torch.arange(4)), False, include_last_offset=True, padding_idx=padding
        )
        for bag, padding in zip(ours.embedding_bags.values(), paddings, strict=True)
    ]

    def outputs():
        inputs = {name: (*draw_bags(draw, 4, 5), None) for name in ("unused", "g", "f")}
        found = ours(form({name: moved(each, device) for name, each in inputs.items()}))
        expected = [bag(*inputs[name]) for bag, name in zip(theirs, features, strict=True)]
        return found.values(), torch.cat(expected, dim=1)

    follow(draw, list(ours.embedding_bags.values()), theirs, "SGD", outputs)


def test_a_module_follows_its_policy(embedded, device):
    policy = hotrow.RowPolicy("bfloat16", "lfu", max_rows=100, expiry_steps=2, admission=2)
    embedding = Embedding(embedded, "t", 1, initializer=hotrow.Ones(), policy=policy).to(device)
    optimizer = SparseOptimizer(embedding, hotrow.SGD(lr=0.25))
    seen = []
    for key in (7, 7, 7, 8, 9):
        seen.append(embedding(torch.tensor(key, device=device)))
        seen[-1].backward()
        optimizer.step()
    assert torch.cat(seen).tolist() == [0, 1, 0.75, 0, 0]
    found = embedding.table.occupancy()
    assert (found.rows_that_fit, found.expired, found.unadmitted, found.evicted) == (100, 1, 3, 0)


def test_new_rows_are_as_in_pytorch_and_any_int64_is_an_id(embedded, device):
    embedding = Embedding(embedded, "t", 100, padding_idx=-1).requires_grad_(False)
    rows = embedding(torch.tensor([-1, -(2**63), 2**63 - 1, *range(200)], device=device)).cpu()
    assert not rows[0].any()
    assert_close(
        (rows[1:].mean(), rows[1:].std()), (torch.tensor(0.0), torch.tensor(1.0)), atol=0.03
    )
    assert repr(embedding) == "Embedding('t', 100, padding_idx=-1)"


LOSING_POLICIES = [
    hotrow.RowPolicy(expiry_steps=2),
    hotrow.RowPolicy(eviction="lru", max_rows=90),
    hotrow.RowPolicy(eviction="lfu", max_rows=90),
]


def train_on_new_ids(embedding, device):
    optimizer = SparseOptimizer(embedding, hotrow.SGD())
    for ids in torch.arange(10, 310, device=device).view(-1, 6):
        embedding(ids).sum().backward()
        optimizer.step()
    assert len(embedding.table) < 100


@pytest.mark.parametrize("policy", LOSING_POLICIES)
@pytest.mark.parametrize("value", [0.0, 3.0])
def test_an_unused_padding_row_keeps_its_value(client, device, name, policy, value):
    rows = torch.full((2, 2), value, device=device)
    embedding = Embedding.from_pretrained(client, name(), rows, False, padding_idx=1, policy=policy)
    train_on_new_ids(embedding, device)
    for ids in ([1], [7, 1]):
        assert embedding(torch.tensor(ids, device=device))[-1].tolist() == [value] * 2


@pytest.mark.parametrize("kind", [Embedding, EmbeddingBag])
def test_a_module_that_shares_the_table_leaves_the_padding_at_zero(embedded, device, kind):
    options = {"policy": LOSING_POLICIES[0], "device": device}
    padded = Embedding(embedded, "t", 2, padding_idx=0, **options)
    other = kind(embedded, "t", 2, **options)
    padded.table.erase([0])
    ids = torch.tensor([[0]], device=device)
    assert not other(ids).any() and not padded(ids).any()


def test_the_padding_follows_a_restore_that_has_or_lacks_its_row(embedded, device, tmp_path):
    embedding = Embedding(embedded, "t", 2, padding_idx=0, device=device)
    embedding.table.assign(0, [4.0, 5.0])
    embedded.save(tmp_path / "with")
    embedding.table.erase([0])
    embedded.save(tmp_path / "without")
    for folder, expected in [("with", [4, 5]), ("without", [0, 0])]:
        embedded.restore(tmp_path / folder)
        assert embedding(torch.tensor([0, 9], device=device))[0].tolist() == expected


@pytest.mark.parametrize("padding_idx", [None, 2])
@pytest.mark.parametrize("offsets", [[0, 2, 3], [0, 3, 3], [0, 0]])
@pytest.mark.parametrize("mode", ["sum", "mean", "max", "weights", "learned weights"])
def test_ids_past_the_last_offset_are_ignored(embedded, device, mode, offsets, padding_idx):
    """PyTorch's twin gets only the ids before it, as its own backward() can read out of bounds."""
    ids, offsets, end = torch.tensor([1, 2, 3, 4, 99]), torch.tensor(offsets), offsets[-1]
    weights = torch.rand(5).requires_grad_("learned" in mode) if "weights" in mode else None
    mode = mode if weights is None else "sum"
    config = EmbeddingBagConfig("t", 2, pooling=mode, padding_idx=padding_idx)
    collection = EmbeddingBagCollection(embedded, [config], device=device)
    ours = collection.embedding_bags["t"]
    options = {"mode": mode, "include_last_offset": True, "padding_idx": padding_idx}
    theirs = nn.EmbeddingBag.from_pretrained(ours.table.pull(torch.arange(5)), False, **options)
    calls = itertools.cycle([ours, lambda *given: collection({"t": given}).values()])

    def outputs():
        found = next(calls)(*moved((ids, offsets, weights), device))
        return found, theirs(ids[:end], offsets, None if weights is None else weights[:end])

    follow(random.Random(0), [ours], [theirs], "SGD", outputs)
    assert len(ours.table) == 5


def test_tables_take_and_give_torch_tensors(embedded, device):
    table = embedded.table("t", 2)
    key, ones = torch.tensor([1], device=device), torch.ones(1, 2, device=device)
    table.assign(key.int(), ones.bfloat16().requires_grad_())
    assert torch.equal(table.pull(key), ones)
    out = torch.zeros_like(ones)
    assert table.read(np.array([1]), out=out) is out and out.all()
    assert embedded.variable("w", ones[0], dtype=torch.float32).read().tolist() == [1, 1]


def test_a_forking_data_loader_does_not_disturb_training(client, device, name):
    bag = EmbeddingBag(client, name(), 1, mode="sum", initializer=hotrow.Zeros(), device=device)
    optimizer = SparseOptimizer(bag, hotrow.SGD(lr=1))
    options = {"batch_size": 4, "num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
    for _ in range(2):
        for ids in torch.utils.data.DataLoader(torch.arange(24).view(12, 2), **options):
            bag(ids.to(device)).sum().backward()
            optimizer.step()
    assert (rows_of(bag, 24) == -2).all()

    def refusal(ids):
        with pytest.raises(InvalidArgument) as caught:
            bag.table.pull(ids)
        return str(caught.value)

    (message,) = torch.utils.data.DataLoader([1], collate_fn=refusal, **options)
    assert "forked child" in message


ONE = torch.tensor([1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c, bag: EmbeddingBag(10, "t", 2), "takes a hotrow client"),
        (lambda c, bag: EmbeddingBag(c, "t", 3), "exists with dim 2"),
        (lambda c, bag: EmbeddingBag(c, "u", 2, mode="min"), "mode must be"),
        (lambda c, bag: Embedding(c, "u", 2, max_norm=1), "neither max_norm"),
        (lambda c, bag: Embedding(c, "u", 2, scale_grad_by_freq=True), "scale_grad_by_freq"),
        (lambda c, bag: Embedding(c, "u", 2, dtype=torch.int8), "cannot become torch.int8"),
        (lambda c, bag: Embedding(c, "u", 2, _weight=ONE), "no option '_weight'"),
        (lambda c, bag: Embedding.from_pretrained(c, "u", ONE), "must be 2-D"),
        (lambda c, bag: Embedding.from_pretrained(c, "u", ONE[None] / 0), "NaN or Inf"),
        (lambda c, bag: bag.double(), "cannot become torch.float64"),
        (lambda c, bag: copy.deepcopy(bag), "cannot be pickled or copied"),
        (lambda c, bag: bag(torch.ones(1, 1)), "must be integers, not torch.float32"),
        (lambda c, bag: bag([[1]]), "must be a tensor"),
        (lambda c, bag: bag(ONE), "1-D ids need 1-D offsets"),
        (lambda c, bag: bag(ONE[None], ONE), "take no offsets"),
        (lambda c, bag: bag(ONE[None, None]), "not 3-D"),
        (lambda c, bag: bag(ONE, ONE), "must start at 0"),
        (
            lambda c, bag: EmbeddingBag(c, "t", 2, mode="max")(ONE, torch.tensor([0, 2])),
            "never fall",
        ),
        (
            lambda c, bag: EmbeddingBag(c, "t", 2, include_last_offset=True)(
                ONE, torch.tensor([0, 2])
            ),
            "offsets",
        ),
        (lambda c, bag: bag(ONE, ONE - 1, torch.ones(1)), "need mode='sum'"),
        (lambda c, bag: EmbeddingBagCollection(c, [EmbeddingBagConfig("t", 2)] * 2), "twice"),
        (
            lambda c, bag: EmbeddingBagCollection(c, [EmbeddingBagConfig("t", 2)])({}),
            "'t' is not among",
        ),
        (
            lambda c, bag: EmbeddingBagCollection(c, [EmbeddingBagConfig("t", 2, ["a", "b"])])(
                {"a": ONE, "b": ONE[:0]}
            ),
            "different numbers of samples",
        ),
        (lambda c, bag: SparseOptimizer(bag.parameters(), hotrow.SGD()), "not their parameters"),
        (lambda c, bag: SparseOptimizer(nn.ReLU(), hotrow.SGD()), "no module of hotrow.torch"),
        (lambda c, bag: SparseOptimizer(bag, torch.optim.SGD), "one of hotrow's"),
        (
            lambda c, bag: SparseOptimizer([{"params": bag, "eps": 1}], hotrow.Adam()),
            "'eps' within",
        ),
        (lambda c, bag: SparseOptimizer([{"params": bag}] * 2, hotrow.SGD()), "in two groups"),
    ],
)
def test_what_is_wrong_or_unsupported_raises(embedded, call, message):
    bag = EmbeddingBag(embedded, "t", 2)
    with pytest.raises(InvalidArgument, match=message):
        call(embedded, bag)
    assert len(bag.table) == 0


def test_there_is_no_weight_to_initialise_in_vain(embedded):
    with pytest.raises(AttributeError, match="initializer="):
        nn.init.zeros_(Embedding(embedded, "t", 2).weight)
    with pytest.raises(AttributeError, match="initializer="):
        Embedding(embedded, "t", 2).weight = nn.Parameter(torch.ones(3, 2))
