"""Training loops, run once on a plain model and once on its twin."""

import functools
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from twins import DIM, IDS, OPTIMIZERS, Model, assert_close, batch, rows_of

import hotrow
from hotrow.torch import Embedding, SparseOptimizer

pytestmark = pytest.mark.on_each_device


def as_in_pytorch(*optimizers, is_sparse=True):
    """Makes a loop into a test that it returns the same, and trains the same, on both models."""

    def make_test(loop):
        @pytest.mark.parametrize("optimizer", optimizers or OPTIMIZERS)
        def test(client, name, optimizer):
            ours = Model(client, name(), optimizer)
            plain = Model(client, None, optimizer, is_sparse)
            assert_close(loop(ours), loop(plain))
            assert_close(ours.state(), plain.state())
            assert not torch.equal(rows_of(ours.bag), rows_of(Model(client).bag))

        return test

    return make_test


# PyTorch cannot clip a sparse gradient, and these two give the same for a dense one.
with_dense_gradients = as_in_pytorch("SGD", "Adagrad", is_sparse=False)


@as_in_pytorch()
def test_rows_move_on_step_and_nowhere_else(model):
    before = rows_of(model.bag).clone()
    model(model.batch(0)).backward()
    model.dense.step()
    model(model.batch(1))
    assert torch.equal(rows_of(model.bag), before)
    assert isinstance(model.sparse, torch.optim.Optimizer)
    model.sparse.step()


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize(
    "make",
    [
        functools.partial(torch.optim.lr_scheduler.StepLR, step_size=2, gamma=0.5),
        functools.partial(torch.optim.lr_scheduler.LambdaLR, lr_lambda=lambda step: step / 3),
        functools.partial(
            torch.optim.lr_scheduler.OneCycleLR, max_lr=0.3, total_steps=7, cycle_momentum=False
        ),
    ],
)
def test_schedulers(client, name, optimizer, make):
    models = Model(client, name(), optimizer), Model(client, None, optimizer)
    for model in models:
        scheduler = make(model.sparse)
        for step in range(6):
            model(model.batch(step)).backward()
            model.step()
            scheduler.step()
    assert_close(*(model.state() for model in models))


@as_in_pytorch()
def test_gradient_accumulation_with_one_buffer_of_ids(model):
    ids = model.batch(0)
    for step in range(9):
        model(ids.copy_(model.batch(step))).backward()
        if not hasattr(model.bag, "table"):
            model.bag.weight.grad = model.bag.weight.grad.clone()  # PyTorch's own would alias them
        if step % 3 == 2:
            model.step()


@as_in_pytorch()
def test_every_way_to_zero_gradients(model):
    ways = [model.sparse.zero_grad, model.zero_grad, model.bag.zero_grad]
    for step, zero in enumerate([*ways, *(functools.partial(w, set_to_none=False) for w in ways)]):
        model(model.batch(step)).backward()
        zero()
        model(model.batch(step + 10, samples=2)).backward()
        model.step()
    model(model.batch(0)).backward()
    model.zero_grad()
    model.step()  # with nothing, which is not one of Adam's steps
    loss = model(model.batch(1))
    model.zero_grad()
    loss.backward()
    model.dense.zero_grad()
    model.step()


@as_in_pytorch()
def test_a_module_called_twice_or_in_vain(model):
    for step in range(3):
        model(model.batch(step + 20))
        (model(model.batch(step)) + 2 * model(model.batch(step + 10))).backward()
        model.step()


@as_in_pytorch()
def test_autograds_other_paths(model):
    loss = model(model.batch(0))
    torch.autograd.grad(loss, model.top.weight, retain_graph=True)
    loss.backward(retain_graph=True)
    loss.backward()
    model.step()
    model.bag(model.batch(1)).mul_(3).relu_().sum().backward()
    model.step()
    checkpoint(model, model.batch(2), use_reentrant=False).backward()
    model.step()
    rows = model.bag(model.batch(3))
    (slope,) = torch.autograd.grad(model.top(rows).square().sum(), rows, create_graph=True)
    slope.square().sum().backward()
    model.step()

    def closure():
        (loss := model(model.batch(4))).backward()
        return loss.detach()

    return model.sparse.step(closure)


@as_in_pytorch()
def test_frozen_tables(model):
    def one_by_one(is_trained):
        for parameter in model.parameters():
            parameter.requires_grad = is_trained

    for step, freeze in enumerate([model.bag.requires_grad_, model.requires_grad_, one_by_one]):
        for is_trained in (False, True):
            freeze(is_trained)
            model.top.requires_grad_()
            before = rows_of(model.bag).clone()
            model(model.batch(step)).backward()
            model.step()
            assert torch.equal(rows_of(model.bag), before) != is_trained


@with_dense_gradients
def test_clipping(model):
    norms = []
    for step, norm_type in enumerate([2, math.inf, 1]):
        (model(model.batch(step)) + model(model.batch(step + 10))).backward()
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        norms.append(sum(parameter.grad.square().sum() for parameter in trained))
        norms.append(nn.utils.clip_grad_norm_(trained, 0.1, norm_type))
        model(model.batch(step + 20)).backward()
        nn.utils.clip_grad_value_(model.sparse.param_groups[0]["params"], 0.02)
        model.step()
    return norms


@with_dense_gradients
def test_grad_scaler_with_clipping(model):
    scaler = torch.amp.GradScaler(model.device.type)
    for step in range(3):
        with torch.autocast(model.device.type, torch.bfloat16):
            loss = model(model.batch(step))
        scaler.scale(loss).backward()
        for optimizer in (model.dense, model.sparse):
            scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        for optimizer in (model.dense, model.sparse):
            scaler.step(optimizer)
        scaler.update()
        model.zero_grad()


@as_in_pytorch()
def test_grad_scaler_skips_an_overflow_in_the_rows_alone(model):
    scaler = torch.amp.GradScaler(model.device.type, growth_interval=2)
    scales = []
    for step in range(6):
        overflow = model.bag(model.batch(9)).sum() * 1e38 if step == 2 else 0
        scaler.scale(model(model.batch(step)) + overflow).backward()
        for optimizer in (model.dense, model.sparse):
            scaler.step(optimizer)
            optimizer.zero_grad()
        scaler.update()
        scales.append(scaler.get_scale())
    assert scales[2] < scales[1]
    return scales


@as_in_pytorch()
def test_evaluation_between_steps(model):
    losses = []
    for step in range(3):
        model.train()(model.batch(step)).backward()
        with torch.inference_mode():
            losses.append(model.eval()(model.batch(step + 10)))
        model.step()
    return losses


def test_eval_changes_nothing_even_for_unseen_ids(client, name):
    model = Model(client, name()).eval()
    before = model.bag.table.digest()
    assert not model.bag(model.batch(0) + IDS).any()
    model(model.batch(0))
    model.step()
    assert model.bag.table.digest() == before


@as_in_pytorch("Adagrad", is_sparse=False)
def test_torch_compile(model):
    compiled = torch.compile(model, backend="aot_eager")
    step_rows = torch.compile(lambda: model.sparse.step(), backend="aot_eager")
    losses = []
    for step in range(4):
        losses.append(compiled(model.batch(step)))
        losses[-1].backward()
        step_rows()
        model.zero_grad()
    return [*losses, compiled.eval()(model.batch(9))]


@as_in_pytorch("Adagrad", is_sparse=False)
def test_torch_compile_of_a_whole_step(model):
    @torch.compile(backend="aot_eager")
    def take_step(ids):
        model(ids + 0).backward()
        model.zero_grad()
        model(ids).backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        model.step()
        return norm

    return [take_step(model.batch(step)) for step in range(3)]


def test_threads_that_step_apply_each_gradient_once(embedded, device):
    embedding = Embedding(embedded, "t", 1, initializer=hotrow.Zeros(), device=device)
    optimizer = SparseOptimizer(embedding, hotrow.SGD(lr=1))

    def work(_):
        for _ in range(200):
            embedding(torch.tensor(0, device=device)).backward()
            optimizer.step()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert embedding.table.read(0) == -800


def test_a_rebuilt_model_may_have_another_rate(embedded, device):
    for lr in (1, 2):
        embedding = Embedding(embedded, "t", 1, initializer=hotrow.Zeros(), device=device)
        optimizer = SparseOptimizer(embedding, hotrow.SGD(lr))
        embedding(torch.tensor(0, device=device)).backward()
        optimizer.step()
    assert embedding.table.read(0) == -3


def test_groups_shared_tables_and_clipping_a_collection(client, name, device):
    first, second = name(), name()
    configs = [
        hotrow.torch.EmbeddingBagConfig(first, DIM, ["a", "b"]),
        hotrow.torch.EmbeddingBagConfig(second, DIM, ["c"], "mean", padding_idx=3),
    ]
    ours = nn.ModuleList(
        [hotrow.torch.EmbeddingBagCollection(client, configs), Embedding(client, first, DIM)]
    ).to(device)
    bags = list(ours[0].embedding_bags.values())
    plain = nn.ParameterList(bag.table.pull(torch.arange(IDS, device=device)) for bag in bags)
    groups = [
        {"params": [bags[0], ours[1]], "lr": 0.3},
        {"params": bags[1], "optimizer": hotrow.Adagrad(0.2)},
    ]
    optimizers = [
        SparseOptimizer(groups, hotrow.SGD()),
        torch.optim.SGD([plain[0]], lr=0.3),
        torch.optim.Adagrad([plain[1]], lr=0.2),
    ]
    a, b, c = (batch(number).to(device) for number in range(3))
    weights = torch.rand(6, 3).to(device)
    pool = nn.functional.embedding_bag
    pooled = ours[0]({"a": a, "b": (b, None, weights), "c": c}).values()
    expected = [
        pool(a, plain[0], mode="sum"),
        pool(b, plain[0], mode="sum", per_sample_weights=weights),
        pool(c, plain[1], padding_idx=3),
    ]
    (pooled.square().sum() + ours[1](a).sum()).backward()
    (torch.cat(expected).square().sum() + plain[0][a].sum()).backward()
    assert_close(*(nn.utils.clip_grad_norm_(each.parameters(), 1) for each in (ours, plain)))
    for optimizer in optimizers:
        optimizer.step()
    assert_close([rows_of(bag) for bag in bags], [rows.detach().cpu() for rows in plain])


def test_a_table_with_no_optimizer_is_reported_and_its_gradient_stays_small(embedded, device):
    embedding = Embedding(embedded, "t", 1, initializer=hotrow.Zeros(), device=device)
    with pytest.warns(UserWarning, match="no hotrow.torch.SparseOptimizer"):
        for _ in range(1100):
            embedding(torch.tensor(5, device=device)).backward()
    assert len(embedding._gradient.own_pieces()) < 100
    SparseOptimizer(embedding, hotrow.SGD(lr=1)).step()
    assert embedding.table.read(5) == -1100
