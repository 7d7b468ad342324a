"""Frozen copies, against their models after eval()."""

import os
import subprocess
import sys

import pytest
import torch
from torch import nn
from twins import assert_close

import hotrow
from hotrow import InvalidArgument
from hotrow.torch import EmbeddingBagConfig, EmbeddingConfig, frozen

pytestmark = pytest.mark.on_each_device

# Training sees the first six.
IDS = torch.tensor([0, 1, 2, -5, 2**63 - 1, -(2**63), 7, 2**63 - 2, -6])


class Model(nn.Module):
    """It has every kind of module, of which three share a table."""

    def __init__(self, client, name):
        super().__init__()
        self.client = client
        shared = name()
        self.words = hotrow.torch.Embedding(client, shared, 3, padding_idx=0)
        self.largest = hotrow.torch.EmbeddingBag(client, shared, 3, mode="max", padding_idx=1)
        self.weighted = hotrow.torch.EmbeddingBag(client, name(), 2, mode="sum")
        configs = [
            EmbeddingBagConfig(name(), 4, ["bags", "single"], "mean", padding_idx=2),
            EmbeddingBagConfig(name(), 1, ["matrix"]),
        ]
        self.bags = hotrow.torch.EmbeddingBagCollection(client, configs)
        self.lists = hotrow.torch.EmbeddingCollection(
            client, [EmbeddingConfig(shared, 3, ["bags"])]
        )
        self.top = nn.Sequential(nn.Dropout(), nn.Linear(23, 2))

    def forward(self, matrix, ids, offsets):
        features = {"bags": (ids, offsets), "single": matrix[:, 0], "matrix": matrix}
        parts = [
            self.words(matrix).sum(1),
            self.largest(ids, offsets[:-1]),
            self.weighted(matrix, per_sample_weights=matrix.sign() + 0.5),
            self.bags(features).values(),
            self.lists(features)["bags"].to_padded_dense(2).flatten(1),
        ]
        return self.top(torch.cat(parts, dim=1))


def inputs(device, samples, known=None):
    random = torch.Generator().manual_seed(samples)
    lengths = torch.randint(4, (samples,), generator=random)
    offsets = nn.functional.pad(lengths.cumsum(0), (1, 0))
    shapes = (samples, 3), (int(offsets[-1]),)
    ids = [IDS[torch.randint(known or len(IDS), each, generator=random)] for each in shapes]
    return tuple(each.to(device) for each in (*ids, offsets))


def trained(client, name):
    model = Model(client, name).to(client.device)
    optimizer = hotrow.torch.SparseOptimizer(model, hotrow.SGD(lr=0.1))
    model(*inputs(client.device, 40, known=6)).sum().backward()
    optimizer.step()
    return model, optimizer


@pytest.mark.parametrize("autocast", [False, True])
def test_a_frozen_model_gives_what_eval_does_and_then_goes_its_own_way(client, name, autocast):
    model, optimizer = trained(client, name)
    plain, given = frozen(torch.compile(model)), inputs(client.device, 30)
    assert model.training and plain.words.table is plain.largest.table
    with torch.autocast(given[0].device.type, torch.bfloat16, enabled=autocast):
        expected = model.eval()(*given)
        model.train()(*given).sum().backward()
        optimizer.step()
        assert_close(plain(*given), expected)
        assert plain.words(given[0]).dtype == model.words(given[0]).dtype


SCORER = """
import sys, torch
sys.modules["hotrow"] = None
scorer = torch.export.load("model.pt2").module()
torch.save([scorer(*given) for given in torch.load("inputs.pt")], "outputs.pt")
"""


def test_its_export_scores_batches_of_any_size_without_hotrow(embedded, device, name, tmp_path):
    model, _ = trained(embedded, name)
    samples, ids = torch.export.Dim("samples"), torch.export.Dim("ids")
    shapes = {0: samples}, {0: ids}, {0: samples + 1}
    program = torch.export.export(frozen(model), inputs(device, 10), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "model.pt2")
    torch.save(batches := [inputs(device, size) for size in (2, 7, 50)], tmp_path / "inputs.pt")
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    command = [sys.executable, "-c", SCORER]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=300)
    assert_close(torch.load(tmp_path / "outputs.pt"), [model.eval()(*each) for each in batches])


def test_an_empty_table_gives_zeros_in_its_dtype(embedded, device):
    plain = frozen(hotrow.torch.Embedding(embedded, "t", 2, dtype=torch.half, device=device))
    assert_close(plain(IDS.to(device)).cpu(), torch.zeros(len(IDS), 2, dtype=torch.half))


def test_bad_offsets_are_refused(embedded):
    plain = frozen(hotrow.torch.EmbeddingBag(embedded, "t", 2))
    with pytest.raises(RuntimeError, match="never fall"):
        plain(IDS, torch.tensor([0, 5, 3]))


class Scaled(hotrow.torch.Embedding):
    def forward(self, ids):
        return super().forward(ids) * 2


def test_what_a_copy_would_lack_is_refused(embedded):
    hooked = hotrow.torch.Embedding(embedded, "t", 2)
    hooked.register_forward_hook(print)
    for module in (Scaled(embedded, "t", 2), hooked):
        with pytest.raises(InvalidArgument, match="hooks or behaviour of its own"):
            frozen(nn.Sequential(module))
