"""Run by torchrun. Each scenario trains in a framework twice: plain, and with tables in hotrow."""

import contextlib
import itertools
import json
import sys
import traceback
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from twins import Net, assert_close, batch

import hotrow

SCENARIOS = {}
names = (f"net{number}." for number in itertools.count())


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def sharded(client, is_ours, apart=False, **options):
    net = Net(client if is_ours else None, next(names)).to(client.device)
    mesh = init_device_mesh(torch.device(client.device).type, (client.world_size,))
    for module in [net.top, *([net.words, net.bags] if apart and is_ours else []), net]:
        fully_shard(module, mesh=mesh, **options)
    return net


def train(client, model, optimizer, steps, before_step=lambda: None):
    seen = []
    for step in steps:
        optimizer.zero_grad()
        loss = model(batch(100 * step + client.rank).to(client.device))
        loss.backward()
        seen += [loss.detach().float(), before_step()]
        optimizer.step()
    return seen


def clipping(net, order, foreach=None):
    def clip():
        norm = nn.utils.clip_grad_norm_(net.parameters(), 0.1, order, foreach=foreach)
        return norm.full_tensor()

    return clip


@scenario
def fsdp_clips_by_the_norm_of_all_gradients(client):
    for apart, order, foreach in [(False, 2, None), (True, 3, False), (False, 1, True)]:
        results = []
        for is_ours in (True, False):
            net = sharded(client, is_ours, apart)
            results.append(
                train(client, net, net.optimizer(), range(4), clipping(net, order, foreach))
            )
        assert_close(*results)


@scenario
def fsdp_computes_in_bfloat16(client):
    results = []
    for is_ours in (True, False):
        policy = MixedPrecisionPolicy(torch.bfloat16, reduce_dtype=torch.float32)
        net = sharded(client, is_ours, mp_policy=policy)
        results.append(train(client, net, net.optimizer(), range(6), clipping(net, 2)))
    # PyTorch rounds each row before it pools them, and hotrow only their sum.
    assert_close(*results, rtol=0.03, atol=0.01)


@scenario
def fsdp_saves_a_checkpoint_that_opens_with_or_without_it(client):
    net = sharded(client, True)
    state = {"model": net, "optimizer": net.optimizer()}
    train(client, net, state["optimizer"], range(2))
    hotrow.torch.save(client, "sharded", state)
    expected = train(client, net, state["optimizer"], range(2, 5))
    hotrow.torch.load(client, "sharded", state)
    assert_close(train(client, net, state["optimizer"], range(2, 5)), expected, rtol=0, atol=0)

    whole = Net(client, net.prefix, is_new=False).to(client.device)
    ddp, optimizer = nn.parallel.DistributedDataParallel(whole), whole.optimizer()
    hotrow.torch.load(client, "sharded", {"model": ddp, "optimizer": optimizer})
    assert_close(train(client, ddp, optimizer, range(2, 5)), expected)


@scenario
def distributed_checkpoints_hold_the_tables(client):
    """They are loaded into a new model, whose tables have other numbers of rows."""
    for wrapper, save in itertools.product(["fsdp", "ddp"], ["save", "async_save"]):

        def build(wrapper=wrapper):
            if wrapper == "fsdp":
                net = model = sharded(client, True)
            else:
                net = Net(client, next(names)).to(client.device)
                model = nn.parallel.DistributedDataParallel(net)
            return model, net.optimizer()

        model, optimizer = build()
        train(client, model, optimizer, range(2))
        model(batch(0).to(client.device) + 1000)
        state = dict(zip("mo", get_state_dict(model, optimizer), strict=True))
        saved = getattr(dcp, save)(state, checkpoint_id=(folder := f"{wrapper}-{save}"))
        with contextlib.suppress(AttributeError):
            saved.result()
        expected = train(client, model, optimizer, range(2, 5))

        model, optimizer = build()
        state = dict(zip("mo", get_state_dict(model, optimizer), strict=True))
        dcp.load(state, checkpoint_id=folder)
        set_state_dict(model, optimizer, model_state_dict=state["m"], optim_state_dict=state["o"])
        assert_close(train(client, model, optimizer, range(2, 5)), expected, rtol=0, atol=0)


@scenario
def ddp_trains_a_compiled_collection(client):
    results = []
    for is_ours in (True, False):
        net = Net(client if is_ours else None, next(names)).to(client.device)
        model = nn.parallel.DistributedDataParallel(net)
        model = torch.compile(model, backend="aot_eager") if is_ours else model
        results.append(train(client, model, net.optimizer(), range(4)))
    assert_close(*results)


@scenario
def lightning_resumes_under_ddp(client):
    from torch_frameworks_test import fit_twice

    options = {"devices": client.world_size, "strategy": "ddp"}
    results = [
        fit_twice(each, next(names), Path(next(names)), **options) for each in (client, None)
    ]
    assert_close(*results)


def main():
    dist.init_process_group("gloo", timeout=timedelta(seconds=120))
    outcomes = {}
    with hotrow.torch.connect(device="cpu") as client:
        for name in sys.argv[1:] or SCENARIOS:
            try:
                SCENARIOS[name](client)
                outcomes[name] = "passed"
            except BaseException:
                outcomes[name] = traceback.format_exc()
                raise
            finally:
                Path(f"outcomes{client.rank}.json").write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main()
