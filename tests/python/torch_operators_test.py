"""The lookup as an operator: what a step issues, compiling, narrow outputs and prefetching."""

import collections
import sys

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from twins import DIM, IDS, Model, assert_close, batch, rows_of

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

# These launch nothing.
VIEWS = {
    f"aten::{each}"
    for each in ["as_strided", "detach", "narrow", "reshape", "slice", "unsqueeze", "view"]
}


def collection_of(client, names, **options):
    configs = [EmbeddingBagConfig(each, DIM) for each in names]
    collection = EmbeddingBagCollection(client, configs, device=client.device, **options)
    return collection, SparseOptimizer(collection, hotrow.Adagrad(lr=0.1))


def work_of(step):
    """Counts the Python calls and lines, the library's calls, and PyTorch's operators of a step."""
    counts = collections.Counter()

    def trace(frame, event, _):
        counts[event] += "/hotrow/" in frame.f_code.co_filename
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        step()
    finally:
        sys.settrace(earlier)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        step()
    names = (each.name for each in profile.events() if each.name.startswith(("aten::", "hotrow::")))
    return counts + collections.Counter(name for name in names if name not in VIEWS)


def test_a_step_does_the_same_work_for_1_feature_and_for_26(client, name, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "__dlpack__", None)
    found = []
    for count in (1, 26):
        names = [name() for _ in range(count)]
        collection, optimizer = collection_of(client, names)
        features = {each: batch(0).to(client.device) for each in names}

        def step(collection=collection, optimizer=optimizer, features=features):
            optimizer.zero_grad()
            collection(features).values().square().sum().backward()
            optimizer.step()

        parameters = list(collection.parameters())
        step()
        found.append(work_of(step))
        assert list(map(id, collection.parameters())) == list(map(id, parameters))
    assert found[0] == found[1]
    assert (found[0]["hotrow::lookup"], found[0]["hotrow::accumulate"]) == (1, 1)


class CheckingOperators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "hotrow":
            self.calls.append((operator, args))
        return operator(*args, **(kwargs or {}))


@pytest.mark.parametrize("options", [{}, {"padding_idx": 1}, {"mode": "max"}])
def test_the_fake_implementations_match_the_real_ones(embedded, device, options):
    modules = nn.ModuleList([EmbeddingBag(embedded, "t", DIM, device=device, **options)])
    if "mode" not in options:
        modules.append(Embedding(embedded, "u", DIM, device=device, **options))
    SparseOptimizer(modules, hotrow.SGD())
    with CheckingOperators() as mode:
        sum(module(batch(0).to(device)).sum() for module in modules).backward()
    assert len(mode.calls) >= 3
    for operator, arguments in mode.calls:
        torch.library.opcheck(operator, arguments, test_utils=("test_schema", "test_faketensor"))


def test_inductor_compiles_a_model_whole_and_once_for_batches_of_any_size(embedded):
    ours, plain = Model(embedded, "t"), Model(embedded, None, is_sparse=False)
    compiled = torch.compile(ours, fullgraph=True, dynamic=True)
    for step in range(4):
        for model, call in ((ours, compiled), (plain, plain)):
            with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
                # The second call reuses the memory of the first, whose gradient must survive that.
                call(model.batch(step, 5 + step)).backward()
                call(model.batch(step + 10, 6)).backward()
                loss = call(model.batch(step + 20, 6))
            torch.autograd.grad(loss, model.top.weight)
            model.step()
    assert_close(ours.state(), plain.state())


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiler_merges_no_two_calls_and_follows_eval(embedded, device, backend):
    embedding = Embedding(embedded, "t", 1, initializer=hotrow.Ones(), device=device)
    optimizer = SparseOptimizer(embedding, hotrow.SGD(lr=1))

    def forward(ids):
        unseen = embedding.eval()(ids + 10).detach()
        return (embedding.train()(ids) + embedding(ids)).sum(), unseen

    torch.compiler.reset()
    loss, seen = torch.compile(forward, backend=backend)(torch.tensor([0], device=device))
    loss.backward()
    optimizer.step()
    assert seen.tolist() == [[0]]
    assert (len(embedding.table), rows_of(embedding, 1).item()) == (1, -1)


def test_float16_outputs_leave_the_parameters_to_a_grad_scaler(embedded, device):
    options = {"initializer": hotrow.Zeros(), "device": device, "dtype": torch.float16}
    embedding, scaler = Embedding(embedded, "t", 1, **options), torch.amp.GradScaler(device, 4)
    dense = torch.optim.Adam(embedding.parameters())
    optimizer = hotrow.torch.CombinedOptimizer(dense, SparseOptimizer(embedding, hotrow.SGD(lr=1)))
    scaler.scale(embedding(key := torch.tensor(0, device=device)).float()).backward()
    scaler.step(optimizer)
    assert (rows_of(embedding, 1).item(), embedding.trainable.item()) == (-1, 0)
    assert [embedding(key).dtype, embedding.float()(key).dtype] == [torch.float16, torch.float32]


def test_ids_with_no_bag_give_no_maximum(embedded, device):
    bag = EmbeddingBag(embedded, "t", DIM, mode="max", include_last_offset=True, device=device)
    ids, offsets = (torch.tensor(each, device=device) for each in ([5, 5], [0]))
    assert (bag(ids, offsets).shape, len(bag.table)) == ((0, DIM), 0)


def test_sequences_come_in_a_form_that_tools_can_look_into(embedded, device):
    config = hotrow.torch.EmbeddingConfig("t", DIM, ["a", "b"])
    collection = hotrow.torch.EmbeddingCollection(embedded, [config], device)
    ids, offsets = (torch.tensor(each, device=device) for each in ([1, 2, 3], [0, 1, 3]))
    rows = collection({"a": (ids, offsets), "b": ids[:1]})
    narrow = tree_map_only(torch.Tensor, lambda t: t.half() if t.requires_grad else t, rows)
    assert [each.dtype for each in narrow["a"].to_nested().unbind()] == [torch.half] * 2
    assert (narrow["a"].lengths().tolist(), narrow["b"].offsets().tolist()) == ([1, 2], [0, 1])
    if device == "cpu":
        with pytest.raises(InvalidArgument, match="never fall"):
            collection({"a": (ids, torch.tensor([0, 3, 1])), "b": ids})["a"].to_padded_dense(2)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("way", ["autocast", "dtype", "to"])
def test_narrow_outputs_and_gradients_take_no_conversion(client, name, dtype, way):
    names, twins = ([name(), name()] for _ in range(2))
    narrow, optimizer = collection_of(client, names, dtype=dtype if way == "dtype" else None)
    wide, twins_optimizer = collection_of(client, twins)
    narrow.to(dtype if way == "to" else client.device)
    for bag, twin in zip(narrow.embedding_bags.values(), wide.embedding_bags.values(), strict=True):
        twin.table.assign(torch.arange(IDS), bag.table.pull(torch.arange(IDS)))
    ids = [batch(number).to(client.device) for number in range(2)]
    gradient = torch.randn(6, 2 * DIM, device=client.device).to(dtype)
    with torch.profiler.profile(record_shapes=True) as profile:
        with torch.autocast(gradient.device.type, dtype, enabled=way == "autocast"):
            found = narrow(dict(zip(names, ids, strict=True))).values()
        found.backward(gradient)
        optimizer.step()
    converted = [e.input_shapes[0] for e in profile.events() if e.name == "aten::_to_copy"]
    assert [6, 2 * DIM] not in converted
    expected = wide(dict(zip(twins, ids, strict=True))).values().to(dtype)
    expected.backward(gradient)
    twins_optimizer.step()
    assert_close(found, expected, rtol=0, atol=0)
    for bag, twin in zip(narrow.embedding_bags.values(), wide.embedding_bags.values(), strict=True):
        assert torch.equal(rows_of(bag), rows_of(twin))


def test_one_step_takes_gradients_of_several_dtypes(client, name):
    options = {"initializer": hotrow.Zeros(), "device": client.device}
    narrow = Embedding(client, table := name(), 1, dtype=torch.bfloat16, **options)
    wide = Embedding(client, table, 1, dtype=torch.float32, **options)
    optimizer = SparseOptimizer([narrow, wide], hotrow.SGD(lr=1))
    key = torch.tensor(0, device=client.device)
    with torch.autocast(key.device.type, torch.float16):
        outputs = narrow(key), wide(key)
    assert [each.dtype for each in outputs] == [torch.bfloat16, torch.float32]
    torch.autograd.backward(outputs)
    optimizer.step()
    assert rows_of(wide, 1) == -2


@pytest.mark.parametrize("layout", [torch.jagged, torch.strided])
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_nested_ids(embedded, device, layout):
    lists = [torch.tensor(each, device=device) for each in ([3, 1, 3], [0], [2, 2])]
    nested, rows = torch.nested.nested_tensor(lists, layout=layout), torch.rand(4, DIM)
    single = Embedding.from_pretrained(embedded, "t", rows.to(device), False, padding_idx=0)
    bag = EmbeddingBag(embedded, "t", DIM, mode="sum", device=device)
    optimizer = SparseOptimizer([single, bag], hotrow.SGD(lr=1))
    expected = [rows[ids.cpu()].to(device) for ids in lists]
    assert_close(list(single(nested).unbind()), expected)
    assert_close(bag(nested), torch.stack([each.sum(0) for each in expected]))
    single(nested).values().sum().backward()
    optimizer.step()
    assert_close(rows_of(single, 4), rows - torch.tensor([[0], [1], [2], [2]]))


def train_with_prefetches(client, name, prefetched, between=lambda table: None):
    """Returns the outputs, and the bytes that each call sent after the first."""
    options = {"mode": "sum", "initializer": hotrow.Ones(), "device": client.device}
    bag = EmbeddingBag(client, name, DIM, **options)
    optimizer = SparseOptimizer(bag, hotrow.SGD(lr=0.5))
    outputs, sent = [], []
    for step in range(4):
        before = client.traffic().sent
        outputs.append(bag(batch(step).to(client.device)))
        sent.append(client.traffic().sent - before)
        if prefetched(step) is not None:
            bag.prefetch(ids := batch(prefetched(step)).to(client.device))
            ids.fill_(0)
        outputs[-1].square().sum().backward()
        optimizer.step()
        between(bag.table)
    return outputs, sent[1:]


@pytest.mark.parametrize(
    ("ahead", "between", "is_used"),
    [
        (1, lambda table: None, True),
        (2, lambda table: None, False),
        (0, lambda table: None, False),
        (1, lambda table: table.assign(range(IDS), torch.full((IDS, DIM), 2)), False),
        (1, lambda table: table.client.push({table: (range(IDS), torch.ones(IDS, DIM))}), False),
    ],
)
def test_a_prefetch_never_changes_a_result(cluster, name, ahead, between, is_used):
    with cluster.connect() as client:
        expected, _ = train_with_prefetches(client, name(), lambda step: None, between)
        found, sent = train_with_prefetches(client, name(), lambda step: step + ahead, between)
    assert_close(found, expected, rtol=0, atol=0)
    assert [each == 0 for each in sent] == [is_used] * 3


def test_a_cuda_graph_replays_a_whole_step(embedded, device):
    """Under the simulator, cuda_features_test.py captures the library's share of this."""
    ours, plain = Model(embedded, "t", "SGD"), Model(embedded, None, "SGD")
    if device == "cpu":
        assert not ours.sparse.prepare_replay()
        return
    ids, graph, side = ours.batch(0), torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def step(model):
        model(ids).backward()
        model.step()

    with pytest.raises(InvalidArgument, match="take an ordinary step"):
        ours.sparse.prepare_replay()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(ours)
        assert ours.sparse.prepare_replay()
    torch.cuda.current_stream().wait_stream(side)
    step(plain)
    with torch.cuda.graph(graph):
        step(ours)
    for number in range(1, 5):
        ids.copy_(ours.batch(number))
        assert ours.sparse.prepare_replay()
        graph.replay()
        step(plain)
    torch.cuda.synchronize()
    assert_close(ours.state(), plain.state())
