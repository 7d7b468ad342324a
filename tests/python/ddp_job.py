"""Run by torchrun. Each scenario trains under DDP twice: plain, and with the table in hotrow.

It never chooses PyTorch's current GPU, since a script that only moves its tensors need not.
"""

import contextlib
import copy
import io
import itertools
import json
import math
import sys
import time
import traceback
import warnings
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.join import Join
from twins import DIM, Model, Net, assert_close, batch, rows_of

import hotrow

SCENARIOS = {}
names = (f"table{number}" for number in itertools.count())


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def as_in_pytorch(loop):
    def compare(client):
        results = []
        for model in (Model(client, next(names)), Model(client, is_sparse=False)):
            result = loop(model, nn.parallel.DistributedDataParallel(model))
            model.eval()
            results.append((result, model.bag(model.batch(99)).detach(), model.state()))
        assert_close(*results)

    SCENARIOS[loop.__name__] = compare


def own_batch(model, step):
    return model.batch(100 * step + dist.get_rank())


def is_last_rank():
    return dist.get_rank() == dist.get_world_size() - 1


def zeroed_embedding(client, dim):
    options = {"initializer": hotrow.Zeros(), "device": client.device}
    return hotrow.torch.Embedding(client, next(names), dim, **options)


def barrier(client):
    is_nccl = "nccl" in dist.get_backend_config()
    dist.barrier(device_ids=[torch.device(client.device).index] if is_nccl else None)


@scenario
def agrees_with_one_process_on_the_global_batch(client):
    model, alone = Model(client, next(names), "SparseAdam"), Model(client, None, "SparseAdam")
    ddp = nn.parallel.DistributedDataParallel(model)
    for step in range(5):
        ddp(model.batch(step, 12)[client.rank :: client.world_size]).backward()
        alone(model.batch(step, 12)).backward()
        model.step()
        alone.step()
    client.wait_for_step()
    assert_close(model.state(), alone.state())


@scenario
def runs_the_documented_loop_while_the_shards_grow(client):
    """Rank 0 pushes last, so the others' shards grow while their processes are in a collective."""
    steps, samples = 12, 2000
    per_step = 3 * samples * client.world_size
    results = []
    for is_ours in (True, False):
        model = Model(client)
        if is_ours:
            model.bag = hotrow.torch.EmbeddingBag(
                client, next(names), DIM, initializer=hotrow.Ones(), device=model.device
            )
            sparse = hotrow.torch.SparseOptimizer(model, hotrow.SGD(lr=100))
        else:
            ones = torch.ones(steps * per_step, DIM, device=model.device)
            model.bag = nn.EmbeddingBag.from_pretrained(ones, freeze=False)
            sparse = torch.optim.SGD(model.bag.parameters(), lr=100)
        ddp = nn.parallel.DistributedDataParallel(model)
        losses = []
        for step in range(steps):
            ids = torch.arange(step * per_step, (step + 1) * per_step, device=model.device)
            model.zero_grad()
            loss = ddp(ids.view(client.world_size, samples, 3)[client.rank])
            loss.backward()
            model.dense.step()
            time.sleep(0.05 if client.rank == 0 else 0)
            sparse.step()
            losses.append(loss.detach().clone())
            dist.all_reduce(losses[-1])
        client.wait_for_step()
        results.append((losses, rows_of(model.bag, steps * per_step)))
    assert_close(*results)


@scenario
def evaluates_on_rank_0_while_the_others_wait_in_a_barrier(client):
    embedding = zeroed_embedding(client, 16)
    ddp = nn.parallel.DistributedDataParallel(embedding)
    optimizer = hotrow.torch.SparseOptimizer(ddp, hotrow.SGD(lr=1))
    ddp(torch.arange(100, device=client.device)).sum().backward()
    optimizer.step()
    if client.rank == 0:
        time.sleep(0.5)  # The others reach the barrier meanwhile.
        # Every shard needs more scratch memory for this than it has had so far.
        rows = embedding.eval()(torch.arange(500_000, device=client.device))
        assert (rows[:100] == -1).all() and not rows[100:].any()
    barrier(client)


@as_in_pytorch
def accumulates_without_sync(model, ddp):
    for step in range(6):
        with ddp.no_sync() if step % 2 == 0 else contextlib.nullcontext():
            ddp(own_batch(model, step)).backward()
        if step % 2 == 1:
            model.step()


@as_in_pytorch
def clips_by_the_norm_of_the_average(model, ddp):
    norms, parameters = [], list(ddp.parameters())
    for step in range(3):
        ddp(own_batch(model, step)).backward()
        norms.append(nn.utils.clip_grad_norm_(parameters, 0.1, [2, math.inf, 2][step]))
        model.step()
    return norms


def table_parameter(model):
    return model.bag.rows if hasattr(model.bag, "table") else model.bag.weight


@as_in_pytorch
def clips_in_every_way(model, ddp):
    """One id in the last steps leaves all ranks but one with an empty share."""
    norms, parameters = [], list(ddp.parameters())
    for step, (order, foreach) in enumerate(itertools.product([1, 3, 0.5, 2], [None, False])):
        ddp(own_batch(model, step) * (step < 5)).backward()
        norms.append(nn.utils.clip_grad_norm_(parameters, 0.5, order, foreach=foreach))
        ddp(own_batch(model, step + 10) * (step < 5)).backward()
        nn.utils.clip_grad_value_(parameters, 0.05, foreach=foreach)
        norms.append(nn.utils.clip_grad_norm_(parameters, 0.1, order, foreach=foreach))
        norms.append(table_parameter(model).grad.norm(0))
        model.step()
    return norms


@as_in_pytorch
def unscales_and_clips(model, ddp):
    scaler, norms = torch.amp.GradScaler(model.device.type), []
    for step, factor in enumerate([1, math.nan, 1]):
        scaler.scale(ddp(own_batch(model, step)) * (factor if is_last_rank() else 1)).backward()
        scaler.unscale_(model.sparse)
        scaler.unscale_(model.dense)
        norms.append(nn.utils.clip_grad_norm_(ddp.parameters(), 0.1).nan_to_num(-1))
        scaler.step(model.sparse)
        scaler.step(model.dense)
        scaler.update()
        model.zero_grad()
    return norms


@as_in_pytorch
def gives_any_other_use_the_whole_gradient(model, ddp):
    parameter, seen, ranks = table_parameter(model), [], dist.get_world_size()
    column_weights = torch.arange(DIM, device=model.device)

    def in_inference_mode(grad):
        with torch.inference_mode():
            seen.append(grad.detach().sum().item())
        grad.mul_(2)

    def replace_data(grad):
        grad.data = grad.data * 3

    def assign(grad):
        parameter.grad = grad * 0.5
        grad.zero_()

    def save(grad):
        torch.save(grad, file := io.BytesIO())
        file.seek(0)
        seen.append(torch.load(file, weights_only=True).sum(0))

    uses = [
        lambda grad: seen.append([row for row in grad.tolist() if any(row)]),
        lambda grad: seen.append(grad.cpu().numpy().sum(0)),
        lambda grad: seen.append(copy.deepcopy(grad).sum(0)),
        lambda grad: seen.append(grad.norm(dim=0)),
        lambda grad: grad.mul_(column_weights).add_(grad),
        lambda grad: grad[:, 1].zero_(),
        lambda grad: grad.data.div_(-4),
        lambda grad: grad.zero_(),
        lambda grad: torch.mul(grad, grad, out=grad),
        lambda grad: dist.all_reduce(grad) if hasattr(model.bag, "table") else grad.mul_(ranks),
        in_inference_mode,
        replace_data,
        assign,
        save,
    ]
    for step, use in enumerate(uses):
        ddp(own_batch(model, step)).backward()
        parameter.grad *= 0.5
        use(parameter.grad)
        seen.append(nn.utils.clip_grad_norm_(ddp.parameters(), 0.5))
        model.step()
    ddp(own_batch(model, 20)).backward()
    kept = parameter.grad
    model.step()
    return seen, kept.sum(0)


@as_in_pytorch
def shows_one_rank_the_norm_after_all_have_clipped(model, ddp):
    norms, is_ours = [], hasattr(model.bag, "table")
    for step in range(2):
        ddp(own_batch(model, step)).backward()
        nn.utils.clip_grad_norm_(ddp.parameters(), 0.1)
        grad = table_parameter(model).grad
        if dist.get_rank() == 0:
            norms += [grad.norm(), grad.data.norm(1), grad.detach().norm(math.inf), bool(str(grad))]
        if step == 0:
            barrier(model)
        elif dist.get_rank() == 0 and is_ours:
            with pytest.raises(hotrow.InvalidArgument, match="rank 1 has stepped or left"):
                grad.sum()
        model.step()
    return norms


@scenario
def refuses_ranks_that_use_a_gradient_in_different_ways(client):
    embedding = zeroed_embedding(client, 1)
    optimizer = hotrow.torch.SparseOptimizer(embedding, hotrow.SGD(lr=1))
    ids = torch.arange(12, device=client.device)
    embedding(ids).sum().backward()
    grad = embedding.rows.grad
    with pytest.raises(hotrow.InvalidArgument, match="keeps its shape"):
        grad.t_()
    with pytest.raises(hotrow.InvalidArgument, match="asks for something else"):
        grad.norm(3) if is_last_rank() else grad.sum()
    embedding(ids).sum().backward()
    with pytest.raises(hotrow.InvalidArgument, match="in the same way on every rank"):
        grad.sum() if is_last_rank() else embedding.rows.grad
    optimizer.step()
    assert_close(embedding.eval()(ids).cpu(), torch.full((12, 1), -2.0))


@scenario
def sees_an_overflow_that_scaling_causes(client):
    embedding = zeroed_embedding(client, 1)
    optimizer = hotrow.torch.SparseOptimizer(embedding, hotrow.SGD())
    embedding(torch.tensor(-(2**63), device=client.device)).backward()
    assert embedding.rows.grad.mul_(1e30).mul_(1e30).div_(1e30).norm() == math.inf
    optimizer.zero_grad()


@as_in_pytorch
def skips_together_when_one_rank_overflows(model, ddp):
    scaler = torch.amp.GradScaler(model.device.type)
    scales = []
    for step in range(4):
        factor = math.inf if step == 1 and is_last_rank() else 1
        hook = model.bag.register_forward_hook(
            lambda module, ids, rows, factor=factor: (
                rows.register_hook(lambda g: g * factor) and None
            )
        )
        scaler.scale(ddp(own_batch(model, step))).backward()
        hook.remove()
        scaler.step(model.dense)
        scaler.step(model.sparse)
        scaler.update()
        model.zero_grad()
        scales.append(scaler.get_scale())
    assert scales[1] < scales[0]
    return scales


@as_in_pytorch
def refuses_to_show_one_rank_only_its_own_share(model, ddp):
    for step in range(2):
        ddp(own_batch(model, step)).backward()
        if dist.get_rank() == 0:
            assert all(p.grad.isfinite().all() for p in hotrow.torch.dense_parameters(model))
        if dist.get_rank() == 0 and hasattr(model.bag, "table"):
            with pytest.raises(hotrow.InvalidArgument, match="on every rank or on none"):
                nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        model.step()


@as_in_pytorch
def finishes_with_uneven_data(model, ddp):
    is_ours = hasattr(model.bag, "table")
    for epoch, context in enumerate(
        [ddp.join, lambda: Join([ddp, model.sparse] if is_ours else [ddp])]
    ):
        # Plain ranks that have joined miss Adagrad's state, so here they get that too.
        with context():
            for step in range(1 + 2 * dist.get_rank()):
                ddp(own_batch(model, 10 * epoch + step)).backward()
                nn.utils.clip_grad_norm_(ddp.parameters(), 0.5)
                model.step()
        if not is_ours:
            dist.broadcast(model.sparse.state[model.bag.weight]["sum"], dist.get_world_size() - 1)


@scenario
def finishes_with_uneven_data_and_no_ddp(client):
    embedding = zeroed_embedding(client, 1)
    optimizer = hotrow.torch.SparseOptimizer(embedding, hotrow.SGD(lr=client.world_size))
    with Join([optimizer]):
        for _ in range(1 + 3 * client.rank):
            embedding(torch.tensor(0, device=client.device)).backward()
            optimizer.step()
    assert rows_of(embedding, 1) == -sum(1 + 3 * rank for rank in range(client.world_size))


@scenario
def goes_on_when_one_rank_skips_a_step(client):
    embedding = zeroed_embedding(client, 1)
    ddp = nn.parallel.DistributedDataParallel(embedding)
    optimizer = hotrow.torch.SparseOptimizer(ddp, hotrow.SGD(lr=client.world_size))
    for step in range(4):
        ddp(torch.tensor(0, device=client.device)).backward()
        if step % 2 == 0 and is_last_rank():
            (ddp if step == 0 else optimizer).zero_grad()
        else:
            optimizer.step()
    assert_close(
        ddp.eval()(torch.tensor(0, device=client.device)).item(), 2.0 - 4 * client.world_size
    )


@scenario
def loses_no_row_when_one_rank_skips_and_the_others_clip(client):
    embedding = zeroed_embedding(client, 1)
    ddp = nn.parallel.DistributedDataParallel(embedding)
    optimizer = hotrow.torch.SparseOptimizer(ddp, hotrow.SGD(lr=client.world_size))
    ids = torch.arange(12, device=client.device)
    for skip in (ddp.zero_grad, optimizer.zero_grad):
        (ddp(ids).sum() * (math.nan if is_last_rank() else 1)).backward()
        if is_last_rank():
            skip()
        else:
            nn.utils.clip_grad_norm_(ddp.parameters(), 100)
            optimizer.step()
    assert_close(ddp.eval()(ids).cpu(), torch.full((12, 1), 2.0 - 2 * client.world_size))


@scenario
def averages_on_when_a_collections_first_table_is_unfrozen(client):
    net = Net(client, next(names)).to(client.device)
    first = net.bags.embedding_bags[0].requires_grad_(False)
    ddp, optimizer = nn.parallel.DistributedDataParallel(net), net.optimizer()
    first.requires_grad_()
    before = rows_of(first)
    for step in range(3):
        optimizer.zero_grad()
        ddp(batch(10 * step + client.rank).to(client.device)).backward()
        optimizer.step()
    assert len(set(client.all_gather(repr(net.top.weight.tolist()).encode()))) == 1
    assert not torch.equal(rows_of(first), before)


@scenario
def shares_a_table_between_two_wrapped_models(client):
    first = zeroed_embedding(client, 1)
    options = {"initializer": hotrow.Zeros(), "device": client.device}
    second = nn.Sequential(hotrow.torch.Embedding(client, first.table.name, 1, **options))
    wrapped = [nn.parallel.DistributedDataParallel(each) for each in (first, second)]
    optimizer = hotrow.torch.SparseOptimizer(wrapped, hotrow.SGD(lr=1))
    for _ in range(2):
        for output in [ddp(torch.tensor(0, device=client.device)) for ddp in wrapped]:
            output.backward()
        optimizer.step()
    assert_close(first.eval()(torch.tensor(0, device=client.device)).item(), -4.0)


@scenario
def keeps_step_with_a_rank_that_uses_no_table(client):
    results = []
    for model in (Model(client, next(names)), Model(client, is_sparse=False)):
        if is_last_rank():
            model.forward = lambda ids, model=model: model.top(ids.new_ones(DIM).float()).sum()
        ddp = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
        for step in range(4):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "find_unused_parameters")
                ddp(own_batch(model, step)).backward()
            nn.utils.clip_grad_norm_(ddp.parameters(), 0.1)
            model.zero_grad() if step == 1 else model.step()
        client.wait_for_step()
        results.append(model.state())
    assert_close(*results)


@scenario
def clips_large_gradients_that_some_ranks_lack(client):
    tables = nn.ModuleList(zeroed_embedding(client, 64) for _ in range(2))
    optimizer = hotrow.torch.SparseOptimizer(tables, hotrow.SGD())
    ids = torch.arange(10_000, device=client.device)
    for askers in (client.world_size, client.world_size - 1):
        tables[min(client.rank, 1)](ids).sum().backward()
        if client.rank < askers:
            norm = nn.utils.clip_grad_norm_(tables.parameters(), 1)
            expected = math.hypot(1, askers - 1) / client.world_size * math.sqrt(len(ids) * 64)
            assert_close(norm.item(), expected, rtol=1e-2)
        optimizer.step()


@scenario
def saves_and_loads_together(client):
    model = Model(client, next(names))
    ddp = nn.parallel.DistributedDataParallel(model)
    state = {"model": ddp, "sparse": model.sparse}
    results = []
    for attempt in range(2):
        if attempt == 0:
            assert hotrow.torch.save(client, "saved", {**state, "rank": client.rank}).bytes > 0
        else:
            assert hotrow.torch.load(client, "saved", state) == {"rank": 0}
        ddp(own_batch(model, 0)).backward()
        model.step()
        client.wait_for_step()
        results.append([each.clone() for each in model.state()])
    assert_close(*results, rtol=0, atol=0)
    nn.init.zeros_(model.top.weight)
    hotrow.torch.load(client, "saved", state, tables=False)
    assert_close(model.state(), (results[0][0], *Model(client).state()[1:]), rtol=0, atol=0)
    with pytest.raises(hotrow.InvalidArgument, match="outside its data folder"):
        hotrow.torch.save(client, "../outside", state)


@as_in_pytorch
def goes_back_to_each_ranks_own_state_dicts(model, ddp):
    for step in range(6):
        ddp(own_batch(model, step)).backward()
        model.step()
        if step == 1:
            best = copy.deepcopy((ddp.state_dict(), model.sparse.state_dict()))
        if step == 3:
            model.sparse.load_state_dict(best[1])
            ddp.load_state_dict(best[0])


@scenario
def loads_the_state_dict_that_rank_0_took_alone(client):
    embedding = zeroed_embedding(client, 1)
    optimizer = hotrow.torch.SparseOptimizer(embedding, hotrow.SGD(lr=client.world_size))
    for step in range(2):
        embedding(torch.tensor(client.rank + step, device=client.device)).backward()
        time.sleep(0.1 if is_last_rank() else 0)
        optimizer.step()
        if step == 0 and client.rank == 0:
            torch.save(embedding.state_dict(), "state.pt")
    barrier(client)
    embedding.load_state_dict(torch.load("state.pt", weights_only=True))
    expected = [[-1]] * client.world_size + [[0]]
    assert rows_of(embedding, client.world_size + 1).tolist() == expected

    own = {"ids": torch.tensor([0]), "rows": torch.tensor([[float(is_last_rank())]])}
    refusal = pytest.raises(hotrow.InvalidArgument, match="another state dict than rank 0")
    with refusal if is_last_rank() else contextlib.nullcontext():
        embedding.load_state_dict(own)


@as_in_pytorch
def starts_a_second_optimizer_afresh(model, ddp):
    for step in range(4):
        if step == 2 and hasattr(model.bag, "table"):
            model.sparse = hotrow.torch.SparseOptimizer(model, hotrow.Adagrad(lr=0.1))
        elif step == 2:
            model.sparse = torch.optim.Adagrad(model.bag.parameters(), lr=0.1)
        ddp(own_batch(model, step)).backward()
        model.step()


@scenario
def refuses_a_client_that_does_not_average(client):
    with (
        hotrow.Server(device=client.device) as server,
        hotrow.connect(server.address, device=client.device) as alone,
        pytest.raises(hotrow.InvalidArgument, match="not be averaged"),
    ):
        nn.parallel.DistributedDataParallel(Model(alone, "t"))


def main():
    """Writes what became of each scenario. Rank 0 then uses the shards of those that are done."""
    device, backend = sys.argv[1:]
    warnings.simplefilter("error")
    if device != "cpu":
        # PyTorch warns of its own affairs there, such as a thread that has no context yet.
        warnings.filterwarnings("default", module="torch")
    dist.init_process_group(backend, timeout=timedelta(seconds=60))
    outcomes = {}
    with hotrow.torch.connect(device=device) as client:
        for name, run in SCENARIOS.items():
            try:
                run(client)
            except Exception:
                outcomes[name] = traceback.format_exc()
                raise
            else:
                outcomes[name] = "passed"
            finally:
                Path(f"outcomes{client.rank}.json").write_text(json.dumps(outcomes))
        dist.destroy_process_group()
        if client.rank == 0:
            client.barrier()  # until the others have left
            assert all(
                client.table(
                    "table0", 4, optimizer=None, initializer=hotrow.Normal(0, 1)
                ).shard_sizes()
            )


if __name__ == "__main__":
    main()
