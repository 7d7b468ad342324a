"""Random training programs, each run on plain PyTorch and on hotrow's modules.

A program makes its choices as it runs, from generators that both runs seed alike.
"""

import random

import pytest
import torch
import torch._functorch.config
from torch import nn
from twins import assert_close, rows_of

import hotrow

pytestmark = pytest.mark.on_each_device

IDS = 8
# Every activation is a square of this side, so that any two can be added with no broadcast.
SIDE = 3


def compute(lookups, in_place, transforms, summed):
    values = [x for look_up, arguments, _ in lookups for x in look_up(*arguments)]
    for change, x in zip(in_place, values, strict=True):
        change(x)
    for place, other, transform in transforms:
        values[place] = transform(values[place], values[other])
    return sum(values[place] for place in summed)


class Program(nn.Module):
    """With no client it is the plain one, whose gradients are dense so that it can be clipped."""

    def __init__(self, seed, device, client=None, is_for_compiling=False):
        super().__init__()
        self.draw, self.generator = random.Random(seed), torch.Generator().manual_seed(seed)
        self.device, self.client = device, client
        self.is_for_compiling = is_for_compiling
        self.run_graph = compute
        if is_for_compiling:
            self.run_graph = torch.compile(compute, backend="aot_eager", fullgraph=True)
        self.shift = nn.Parameter(self.numbers(SIDE * SIDE))
        self.mix = nn.Parameter(self.numbers(SIDE, SIDE))
        self.modes = {"a": self.draw.choice(["sum", "mean", "max"]), "b": "sum"}
        self.tables = {name: self.numbers(IDS, SIDE) for name in self.modes}
        self.weights = {name: nn.Parameter(rows.clone()) for name, rows in self.tables.items()}
        self.padding = self.draw.choice([None, None, 0])
        self.single = self.module("Embedding", "a", padding_idx=self.padding)
        self.bags = nn.ModuleDict(
            {
                name: self.module("EmbeddingBag", name, mode=mode, include_last_offset=True)
                for name, mode in self.modes.items()
            }
        )
        if client:
            configs = [
                hotrow.torch.EmbeddingBagConfig(name, SIDE, pooling=mode)
                for name, mode in self.modes.items()
            ]
            self.collection = hotrow.torch.EmbeddingBagCollection(client, configs, device=device)
        # The tensors that have been lent to calls, and are the program's to overwrite again.
        self.lent = []
        self.gradient_buffer = self.numbers(SIDE * SIDE)

    def module(self, kind, name, **options):
        if self.client:
            module = getattr(hotrow.torch, kind)(self.client, name, SIDE, **options)
            module.table.assign(torch.arange(IDS), self.tables[name])
            return module.to(self.device)
        module = getattr(nn, kind)(IDS, SIDE, **options)
        module.weight = self.weights[name]
        return module

    def numbers(self, *shape):
        return (torch.rand(shape, generator=self.generator) * 2 - 1).to(self.device)

    def borrow(self, tensor):
        self.lent.append(tensor.to(self.device))
        return self.lent[-1]

    def ids(self, count):
        return self.borrow(torch.randint(IDS, (count,), generator=self.generator))

    def bag_arguments(self, name):
        offsets = torch.tensor([0, *self.draw.choices([0, 1, 2, 3], k=SIDE - 1), 1]).cumsum(0)
        count = int(offsets[-1])
        weights = None
        if self.modes[name] == "sum" and self.draw.random() < 0.5:
            weights = self.borrow(self.numbers(count))
            if self.draw.random() < 0.3:
                weights = weights * self.shift[0]
        return self.ids(count), self.borrow(offsets), weights

    def draw_lookup(self):
        """Returns a function that gives activations, its arguments, and how many it gives."""
        way = self.draw.choice(["single", "single", "a", "b", "collection"])
        if way == "single":
            return lambda ids: [self.single(ids)], [self.ids(SIDE)], 1
        if way != "collection":
            return lambda *given: [self.bags[way](*given)], self.bag_arguments(way), 1
        return self.look_up_both, [{name: self.bag_arguments(name) for name in self.modes}], 2

    def look_up_both(self, features):
        if self.client:
            values = self.collection(features).values()
        else:
            values = torch.cat([self.bags[name](*features[name]) for name in features], dim=1)
        return [values[:, :SIDE].clone(), values[:, SIDE:].clone()]

    def draw_hook(self):
        def keep(gradient):
            self.lent.append(gradient := gradient * 0.5)
            return gradient

        hook = self.draw.choice([keep, lambda gradient: gradient.T, lambda _: None])
        return lambda x, other: [x.register_hook(hook), x][1]

    def draw_transform(self):
        transforms = [
            lambda x, other: x + self.shift.view(SIDE, SIDE),
            lambda x, other: (x[None] + self.mix[None])[0],
            lambda x, other: x + other,
            lambda x, other: x * other.tanh(),
            lambda x, other: x @ self.mix,
            lambda x, other: x.T,
            lambda x, other: x.reshape(-1).view(SIDE, SIDE),
            lambda x, other: x[:1].expand(SIDE, SIDE),
            lambda x, other: x + x.detach(),
        ]
        # A whole graph cannot hold a hook that has side effects.
        return self.draw.choice(transforms + ([] if self.is_for_compiling else [self.draw_hook()]))

    def forward(self):
        lookups = [self.draw_lookup() for _ in range(self.draw.randint(1, 3))]
        lookups += lookups[: self.draw.choice([0, 0, 1])]
        count = sum(outputs for *_, outputs in lookups)
        in_place = [lambda x: x.relu_(), lambda x: x.mul_(2), *[lambda x: None] * 3]
        transforms = [
            (self.draw.randrange(count), self.draw.randrange(count), self.draw_transform())
            for _ in range(self.draw.randint(0, 5))
        ]
        summed = self.draw.sample(range(count), self.draw.randint(1, count))
        if self.run_graph is not compute:
            torch.compiler.reset()  # No two graphs are alike.
        return self.run_graph(lookups, self.draw.choices(in_place, k=count), transforms, summed)

    def backward(self, output, parameters):
        options = self.draw.choice([{}] * 6 + [{"inputs": parameters}, {"inputs": [self.mix]}])
        for is_last in self.draw.choice([[True]] * 4 + [[False, True]]):
            way = self.draw.choice(["sum", "weighted", "weighted", "buffer"])
            options["retain_graph"] = not is_last
            if way == "buffer":
                self.gradient_buffer.copy_(self.numbers(SIDE * SIDE))
                output.backward(self.gradient_buffer.view(SIDE, SIDE), **options)
            else:
                weighted = output if way == "sum" else output * self.numbers(SIDE, SIDE)
                weighted.sum().backward(**options)
        while self.lent:
            self.lent.pop().fill_(1)

    def change_gradients(self, parameters):
        """Returns a norm, if that gives one."""

        def by_hand():
            for parameter in parameters:
                if parameter.grad is not None:
                    parameter.grad = parameter.grad * 0.5

        def drop():
            for parameter in parameters:
                parameter.grad = None

        def clip_values():
            # PyTorch raises if there is no gradient at all.
            if any(parameter.grad is not None for parameter in parameters):
                nn.utils.clip_grad_value_(parameters, 0.3)

        return self.draw.choice(
            [
                *[lambda: None] * 4,
                lambda: nn.utils.clip_grad_norm_(parameters, 0.5),
                lambda: nn.utils.clip_grad_norm_(self.parameters(), 0.5, 1),
                lambda: nn.utils.clip_grad_norm_([self.shift, self.mix], 0.1),
                clip_values,
                by_hand,
                drop,
            ]
        )()

    def optimizers(self):
        ours, theirs, options = self.draw.choice(
            [
                (hotrow.SGD, torch.optim.SGD, {"lr": 0.1}),
                (hotrow.Adagrad, torch.optim.Adagrad, {"lr": 0.1, "initial_accumulator_value": 1}),
            ]
        )
        # This step writes to the gradients.
        dense = {"lr": 0.02, "momentum": 0.9, "nesterov": True, "foreach": True}
        if self.client:
            sparse = hotrow.torch.SparseOptimizer(self, ours(**options))
            return [torch.optim.SGD(self.parameters(), **dense), sparse]
        sparse = theirs(self.weights.values(), **options)
        return [torch.optim.SGD([self.shift, self.mix], **dense), sparse]

    def run(self):
        """Everything that it has seen."""
        seen, parameters, optimizers = [], list(self.parameters()), self.optimizers()
        if self.draw.random() < 0.2:
            for parameter in parameters:
                # A compiled graph gives None to an input that it does not use.
                parameter.register_hook(lambda g: None if g is None else g.clamp(-0.7, 0.7))
        for _ in range(3):
            for _ in range(self.draw.randint(1, 3)):
                output = self()
                seen.append(output.detach().clone())
                self.backward(output, parameters)
                seen.append(self.change_gradients(parameters))
            zeroes_each = self.draw.random() < 0.5
            for optimizer in self.draw.sample(optimizers, 2):
                optimizer.step()
                if zeroes_each:
                    optimizer.zero_grad()
            if not zeroes_each:
                self.zero_grad()
        return seen, [rows_of(bag, IDS) for bag in self.bags.values()], self.shift, self.mix


@pytest.mark.parametrize("seed", range(150))
def test_a_random_program_runs_as_in_pytorch(embedded, device, seed):
    found, expected = Program(seed, device, embedded).run(), Program(seed, device).run()
    assert_close(found, expected, check_device=False)


# Donated buffers would forbid a second backward(), with or without hotrow.
@torch._functorch.config.patch(donated_buffer=False)
@pytest.mark.parametrize("seed", range(10))
def test_so_does_one_that_is_compiled_whole(embedded, device, seed):
    found, expected = (Program(seed, device, client, True).run() for client in (embedded, None))
    assert_close(found, expected, check_device=False)
