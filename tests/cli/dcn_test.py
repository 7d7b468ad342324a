"""`--model dcn-v2` against a twin in PyTorch, and MLPerf's config."""

from pathlib import Path

import numpy as np
import pytest
import torch
from commands import run, train
from safetensors.torch import load_file
from torch.nn import functional

BATCH, STEPS, IDS, DIM, RANK = 50, 20, 12, 4, 3
BOTTOM, TOP, CROSS_LAYERS = [6, DIM], [9, 5], 2
OPTIMIZERS = {"adam": torch.optim.Adam, "adagrad": torch.optim.Adagrad, "sgd": torch.optim.SGD}


class Twin:
    """Takes its weights from an export, in which the dense ones lie layer after layer."""

    def __init__(self, export):
        self.dense = export["dense"].requires_grad_()
        self.tables = [
            export[f"{name}/vector/vectors"][
                export[f"{name}/vector/keys"].argsort()
            ].requires_grad_()
            for name in ("item", "user", "tags")
        ]

    def __call__(self, numbers, item, user, tags):
        rest = self.dense

        def linear(x, width, has_bias=True):
            nonlocal rest
            weights, rest = rest[: x.shape[1] * width], rest[x.shape[1] * width :]
            x = x @ weights.view(-1, width)
            if has_bias:
                x, rest = x + rest[:width], rest[width:]
            return x

        x = numbers.log1p()
        for width in BOTTOM:
            x = linear(x, width).relu()
        rows = [self.tables[0][item], self.tables[1][user], self.tables[2][tags].mean(1)]
        x = first = torch.cat([x, *rows], 1)
        for _ in range(CROSS_LAYERS):
            x = first * linear(linear(x, RANK, has_bias=False), first.shape[1]) + x
        for width in TOP:
            x = linear(x, width).relu()
        logits = linear(x, 2)
        assert len(rest) == 0
        return logits


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_the_losses_are_those_of_pytorch_from_the_same_weights(tmp_path, optimizer):
    draw = np.random.default_rng(0)
    ids = draw.integers(IDS, size=(BATCH * STEPS, 5))
    numbers = draw.integers(9, size=(len(ids), 2))
    labels = np.stack([ids[:, 0] % 2, (ids[:, 1] + numbers[:, 0]) % 3 == 0], 1)
    weights = draw.integers(3, size=(len(ids), 1))
    cells = np.concatenate([labels, weights, numbers, ids], 1)
    header = "click,buy,w,a,b,item,user,tags"
    np.savetxt(
        data := tmp_path / "a.csv", cells, "%d," * 7 + "%d|%d|%d", header=header, comments=""
    )
    job = [data, "--label", "click,buy", "--weight", "w", "--numeric", "a,b", "--model", "dcn-v2"]
    job += ["--dim", DIM, "--bottom", BOTTOM[0], "--top", ",".join(map(str, TOP))]
    job += ["--cross-layers", CROSS_LAYERS, "--cross-rank", RANK, "--dense-optimizer", optimizer]
    job += ["--batch-size", BATCH, "--shuffle-buffer", 1, "--log-steps", 1]
    train(*job, "--lr", 0, "--dense-lr", 0, "--checkpoint-dir", tmp_path / "start")
    run("checkpoint", "export", tmp_path / "start", tmp_path / "a.safetensors", device=None)
    ours = train(*job, "--lr", 0.1, "--dense-lr", 0.05)["train_losses"]

    twin = Twin(load_file(tmp_path / "a.safetensors"))
    optimizers = [torch.optim.Adagrad(twin.tables, 0.1), OPTIMIZERS[optimizer]([twin.dense], 0.05)]
    theirs = []
    for batch in torch.from_numpy(cells).split(BATCH):
        logits = twin(batch[:, 3:5].float(), batch[:, 5], batch[:, 6], batch[:, 7:])
        loss = functional.binary_cross_entropy_with_logits(
            logits, batch[:, :2].float(), batch[:, 2:3].float(), reduction="sum"
        )
        (loss / BATCH).backward()
        if optimizer == "adam":  # Ours adds epsilon before the bias correction, as SparseAdam does.
            optimizers[1].param_groups[0]["eps"] = 1e-8 / (1 - 0.999 ** (len(theirs) + 1)) ** 0.5
        for each in optimizers:
            each.step()
            each.zero_grad()
        theirs.append(loss.item() / BATCH)
    assert ours == pytest.approx(theirs, rel=1e-4)


def test_mlperfs_config_has_its_layers_and_bags(tmp_path):
    config = Path(__file__).parents[2] / "examples/mlperf-dlrm-dcnv2.toml"
    small = ("--generate", 1, "--batch-size", 1, "--checkpoint-dir", tmp_path / "saved")
    # A sample has 214 ids, of which few are repeats.
    assert 205 < train("--config", config, *small)["rows"] <= 214
    run("checkpoint", "export", tmp_path / "saved", tmp_path / "a.safetensors", device=None)
    width = 27 * 128
    mlps = [
        (13, 512),
        (512, 256),
        (256, 128),
        (width, 1024),
        (1024, 1024),
        (1024, 512),
        (512, 256),
        (256, 1),
    ]
    weights = sum((inputs + 1) * outputs for inputs, outputs in mlps) + 3 * (2 * 512 + 1) * width
    assert len(load_file(tmp_path / "a.safetensors")["dense"]) == weights
