"""Training loops, run once on a plain model and once on its twin."""

import functools
import gc
import math
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from twins import DIM, IDS, OPTIMIZERS, Model, assert_close, batch, rows_of

import hotrow
from hotrow import InvalidArgument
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
def test_hooks_on_parameters(model):
    def halve(parameter):
        parameter.grad.mul_(0.5)

    for step, register in enumerate(
        [
            lambda each: each.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01)),
            lambda each: each.register_post_accumulate_grad_hook(halve),
        ]
    ):
        handles = [register(each) for each in model.parameters()]
        (model(model.batch(step)) + model(model.batch(step + 10))).backward()
        for handle in handles:
            handle.remove()
        model(model.batch(step + 20)).backward()
        model.step()


@as_in_pytorch()
def test_backward_trains_only_its_inputs(model):
    tables = list(model.bag.parameters())
    for step, inputs in enumerate([list(model.parameters()), [model.top.bias], tables]):
        model(model.batch(step)).backward(inputs=inputs)
        model.step()


@with_dense_gradients
def test_a_loss_may_add_zero_times_every_parameter(model):
    (model(model.batch(0)) + 0 * sum(each.sum() for each in model.parameters())).backward()
    model.step()


@with_dense_gradients
def test_grad_scaler_with_clipping(model):
    scaler, parameters = torch.amp.GradScaler(model.device.type), list(model.parameters())
    for step in range(3):
        with torch.autocast(model.device.type, torch.bfloat16):
            loss = model(model.batch(step))
        scaler.scale(loss).backward()
        for optimizer in (model.dense, model.sparse):
            scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(parameters, 0.1)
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


def test_an_assigned_gradient_is_copied(embedded, device):
    embedding = Embedding(embedded, "t", 1, initializer=hotrow.Zeros(), device=device)
    optimizer = SparseOptimizer(embedding, hotrow.SGD(lr=1))
    embedding(torch.tensor(0, device=device)).backward()
    embedding.rows.grad = given = torch.full((1, 1), 2.0, device=device)
    given.fill_(9)
    shown = embedding.rows.grad
    embedding(torch.tensor(0, device=device)).backward()
    shown.fill_(9)
    optimizer.step()
    assert embedding.table.read(0) == -3


def test_the_tables_of_a_collection_are_frozen_and_cleared_apart(embedded, device):
    configs = [
        hotrow.torch.EmbeddingBagConfig(name, 1, initializer=hotrow.Zeros()) for name in "abcd"
    ]
    collection = hotrow.torch.EmbeddingBagCollection(embedded, configs, device=device)
    a, b, c, d = collection.embedding_bags.values()
    first, second = (SparseOptimizer(each, hotrow.SGD(lr=1)) for each in ([a, b, c], [d]))
    a.requires_grad_(False)
    loss = collection(dict.fromkeys("abcd", torch.tensor([0], device=device))).values().sum()
    a.requires_grad_(True)
    loss.backward()
    b.zero_grad()
    for optimizer, expected in [(first, [0, 0, -1, 0]), (second, [0, 0, -1, -1])]:
        optimizer.step()
        assert [rows_of(each, 1).item() for each in (a, b, c, d)] == expected


@pytest.mark.parametrize("writer", ["torch", "numpy before", "numpy after"])
def test_a_gradient_that_the_caller_overwrites_counts_as_it_was(embedded, writer):
    embedding = Embedding(embedded, "t", 4, initializer=hotrow.Zeros())
    optimizer = SparseOptimizer(embedding, hotrow.SGD(lr=1))
    gradient = torch.ones(2, 4)
    target = gradient.numpy() if writer == "numpy before" else gradient
    embedding(torch.arange(2)).backward(gradient)
    (gradient.numpy() if writer == "numpy after" else target)[:] = 5
    optimizer.step()
    assert (rows_of(embedding, 2) == -1).all() and (gradient == 5).all()


@pytest.mark.parametrize("penalty", [torch.square, torch.abs, torch.norm])
def test_a_penalty_that_would_miss_a_table_raises(embedded, penalty):
    model = Model(embedded, "t")

    def backward(parameters):
        (model(model.batch(0)) + 1e-6 * sum(penalty(p).sum() for p in parameters)).backward()

    with pytest.raises(InvalidArgument, match="weight_decay"):
        backward(model.parameters())
    backward(hotrow.torch.dense_parameters(model))
    model.bag.requires_grad_(False)
    backward(model.parameters())
    model.bag = hotrow.torch.EmbeddingBag(embedded, "u", DIM, device=model.device)
    SparseOptimizer(model, hotrow.SGD(weight_decay=0.1))
    backward(model.parameters())


def test_autograd_grad_does_not_pretend_to_have_a_tables_gradient(embedded):
    model = Model(embedded, "t")
    with pytest.raises(InvalidArgument, match="cannot return a table's gradient"):
        torch.autograd.grad(model(model.batch(0)), list(model.parameters()), allow_unused=True)
    dense = list(hotrow.torch.dense_parameters(model))
    assert len(torch.autograd.grad(model(model.batch(0)), dense)) == 2
    assert model.bag.rows.grad is None


def test_a_dense_optimizer_passes_over_tables_and_cannot_be_the_only_one(embedded, device):
    embedding = Embedding(embedded, "t", 1, device=device)
    dense = torch.optim.Adam([{"params": embedding.rows}, {"params": embedding.trainable}])
    assert [len(group["params"]) for group in dense.param_groups] == [0, 1]
    with pytest.raises(InvalidArgument, match="PyTorch's optimizers cannot train it"):
        embedding(torch.tensor(0, device=device)).backward()


@pytest.mark.parametrize("option", ["weight_decay", "betas", "optimizer"])
def test_a_change_to_a_group_is_not_ignored(embedded, option):
    model = Model(embedded, "t", "SparseAdam")
    model.sparse.param_groups[0][option] = 0.5
    with pytest.raises(InvalidArgument, match="only 'lr' can change"):
        model.sparse.step()


def test_modules_that_share_a_table_are_frozen_apart(embedded, device):
    options = {"initializer": hotrow.Zeros(), "device": device}
    model = nn.ModuleList(Embedding(embedded, "t", 1, **options) for _ in range(2))
    optimizer = SparseOptimizer(model, hotrow.SGD(lr=1))
    model[0].requires_grad_(False)
    trained = [each for each in model.parameters() if each.requires_grad]
    sum(each(torch.tensor(key, device=device)) * 5 for key, each in enumerate(model)).backward()
    nn.utils.clip_grad_value_(trained, 2)
    optimizer.step()
    assert rows_of(model[0], 2).tolist() == [[0], [-2]]
    model.requires_grad_()[1].rows.requires_grad_(False)
    assert not any(each.requires_grad for each in model.parameters())


def test_a_model_that_is_dropped_lets_go_of_its_client(device):
    model = Model(hotrow.connect(device=device), "t")
    model(model.batch(0)).backward()
    client = weakref.ref(model.bag.table.client)
    del model
    gc.collect()
    assert client() is None


def test_eval_changes_nothing_even_for_unseen_ids(client, name):
    model = Model(client, name()).eval()
    before = model.bag.table.digest()
    assert not model.bag(model.batch(0) + IDS).any()
    model(model.batch(0))
    model.step()
    assert model.bag.table.digest() == before


@as_in_pytorch("Adagrad", is_sparse=False)
def test_torch_compile(model):
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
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
    assert len(embedding._gradient.job.contributions) < 100
    SparseOptimizer(embedding, hotrow.SGD(lr=1)).step()
    assert embedding.table.read(5) == -1100


def stepped_once(embedding, device):
    """The row of id 0 after a step that takes 1 from it."""
    optimizer = SparseOptimizer(embedding, hotrow.SGD(lr=1))
    embedding(torch.tensor(0, device=device)).backward()
    optimizer.step()
    return embedding.table.pull([0]).item()


def test_flags_that_are_saved_cleared_and_put_back_are_as_before(client, device, name):
    trained, frozen = (
        Embedding(client, name(), 1, initializer=hotrow.Zeros(), device=device) for _ in range(2)
    )
    frozen.requires_grad_(False)
    saved = {}
    for parameter in nn.ModuleList([trained, frozen]).parameters():
        saved[parameter], parameter.requires_grad = parameter.requires_grad, False
    for parameter, flag in saved.items():
        parameter.requires_grad = flag
    assert stepped_once(trained, device) == -1
    assert not frozen(torch.tensor(0, device=device)).requires_grad


@pytest.mark.parametrize(
    "write",
    [
        nn.init.ones_,
        lambda parameter: parameter.data.lerp_(parameter.data, 0.5),
        lambda parameter: setattr(parameter, "data", parameter.data.clone()),
    ],
    ids=["init", "in place", "data"],
)
def test_a_write_that_is_meant_for_the_rows_raises(client, device, name, write):
    embedding = Embedding(client, name(), 1, initializer=hotrow.Zeros()).to(device)
    for parameter in embedding.parameters():
        write(parameter)
    with pytest.raises(InvalidArgument, match="`rows` was written to"):
        embedding(torch.tensor(0, device=device))
    assert stepped_once(embedding, device) == -1
