"""Swapping PyTorch's own modules for hotrow's."""

import copy

import pytest
import torch
from torch import nn
from twins import IDS, assert_close, batch

import hotrow
from hotrow import InvalidArgument

pytestmark = pytest.mark.on_each_device


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(IDS, 4, padding_idx=-1)
        self.inner = nn.ModuleDict(
            {"again": self.words, "tied": nn.EmbeddingBag(IDS, 4, mode="max")}
        )
        self.inner["tied"].weight = self.words.weight
        self.frozen = nn.EmbeddingBag(IDS, 4).requires_grad_(False)
        self.top = nn.Linear(4, 1)

    def forward(self, ids):
        single = (self.words(ids) * self.inner["again"](ids.flip(0))).sum(1)
        return self.top(single + self.inner["tied"](ids) + self.frozen(ids)).square().mean()


def test_a_converted_model_trains_as_it_would_have(embedded, device):
    plain = Net().to(device)
    ours = copy.deepcopy(plain)
    assert hotrow.torch.convert(embedded, ours) is ours
    assert (ours.words is ours.inner["again"], ours.inner["tied"].table.name) == (True, "words")
    combined = hotrow.torch.CombinedOptimizer(
        torch.optim.SGD(ours.parameters(), lr=0.01),
        hotrow.torch.SparseOptimizer(ours, hotrow.SGD(lr=0.01)),
    )
    runs = [(ours, combined), (plain, torch.optim.SGD(plain.parameters(), lr=0.01))]
    for step in range(4):
        losses = []
        for model, optimizer in runs:
            optimizer.zero_grad()
            losses.append(model(batch(step).to(device)))
            losses[-1].backward()
            optimizer.step()
        assert_close(*losses)


def test_a_narrow_embedding_keeps_its_dtype_and_its_mode(embedded, device):
    plain = nn.Embedding(IDS, 4, dtype=torch.bfloat16, device=device).eval()
    ours, ids = hotrow.torch.convert(embedded, plain), batch(0).to(device)
    assert torch.equal(ours(ids), plain(ids)) and not ours.training


class Scaled(nn.Embedding):
    def forward(self, ids):
        return super().forward(ids) * 2


def with_tied_head(net):
    net.top = nn.Linear(4, IDS)
    net.top.weight = net.words.weight


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_tied_head, "'top.weight' is tied to table 'words'"),
        (lambda net: setattr(net, "last", Scaled(2, 2)), "behaviour of its own"),
        (lambda net: net.frozen.register_forward_hook(print), "with hooks"),
        (lambda net: net.words.weight.register_hook(print), "its weight has hooks"),
        (lambda net: setattr(net, "last", nn.Embedding(2, 2, max_norm=1)), "no max_norm"),
        (lambda net: net.frozen.weight.fill_(torch.nan), "NaN or Inf"),
    ],
)
def test_a_model_that_cannot_be_converted_is_left_as_it_was(embedded, change, message):
    change(net := Net())
    before = dict(net.named_modules())
    with pytest.raises(InvalidArgument, match=message):
        hotrow.torch.convert(embedded, net)
    assert dict(net.named_modules()) == before


def test_a_second_model_cannot_overwrite_the_first_ones_tables(embedded):
    first, ids = hotrow.torch.convert(embedded, Net()).eval(), batch(0)
    before = first(ids)
    with pytest.raises(InvalidArgument, match="give convert a prefix"):
        hotrow.torch.convert(embedded, Net())
    assert (
        hotrow.torch.convert(embedded, Net(), prefix="second.").words.table.name == "second.words"
    )
    assert torch.equal(first(ids), before)
