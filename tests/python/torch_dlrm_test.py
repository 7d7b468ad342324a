"""Whole models: the example, and a plain reference with only its table swapped."""

import copy
import json
import os
import runpy
from pathlib import Path

import dlrm
import pytest
import torch
from twins import python, torchrun

import hotrow

DATA = os.environ.get("HOTROW_TEST_DATA")
REFERENCE = Path(DATA or ".", "../reference/ctr_reference.py")


def result_of(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])  # NCCL may print its version first


@pytest.mark.parametrize(
    ("device", "ranks"),
    [
        ("cpu", 2),
        pytest.param("cuda", 1, marks=pytest.mark.gpu),
        pytest.param("cuda", 2, marks=pytest.mark.gpu(count=2)),
    ],
)
def test_the_example_learns_alone_and_the_same_under_torchrun(tmp_path, device, ranks):
    where = {"cwd": tmp_path, "device": device}
    alone = result_of(python(dlrm.__file__, **where))
    together = result_of(torchrun(ranks, dlrm.__file__, "--checkpoint-dir=run", **where))
    assert alone["test_auc"] > 0.75
    assert together == pytest.approx({**alone, "workers": ranks}, abs=0.003)
    resumed = result_of(python(dlrm.__file__, "--checkpoint-dir=run", **where))
    assert resumed == pytest.approx({**together, "workers": 1}, abs=1e-6)


@pytest.mark.skipif(not DATA or not REFERENCE.exists(), reason="it needs the real data")
def test_a_swapped_table_follows_the_reference(embedded):
    reference = runpy.run_path(REFERENCE.resolve())
    train, test = reference["load"]("criteo", validate=False)
    config = reference["CONFIGS"]["criteo", "dlrm"]
    torch.set_num_threads(1)
    torch.manual_seed(0)
    plain = reference["DLRM"](train, config)
    ours = copy.deepcopy(plain)
    ours.table = hotrow.torch.Embedding.from_pretrained(
        embedded, "ids", plain.table.weight, freeze=False, padding_idx=plain.table.padding_idx
    )
    batches = torch.randperm(len(train.labels)).split(config.batch)

    def fit(model, sparse):
        others = [p for name, p in model.named_parameters() if "table" not in name]
        optimizers = sparse, torch.optim.Adam(others, lr=config.dense_lr)
        losses = []
        for batch in batches:
            model.zero_grad()
            logits = model(train.dense[batch], train.ids[batch])
            loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, train.labels[batch])
            loss.backward()
            for optimizer in optimizers:
                optimizer.step()
            losses.append(loss.item())
        return torch.tensor(losses), reference["evaluate"](model.eval(), test)[0]

    expected, plain_auc = fit(plain, torch.optim.Adagrad(plain.table.parameters(), config.table_lr))
    losses, auc = fit(ours, hotrow.torch.SparseOptimizer(ours, hotrow.Adagrad(config.table_lr)))
    # From about step 30 on, a difference in the last bit grows, as it does between two plain runs.
    gaps = (losses - expected).abs()
    assert gaps[:20].max() <= 1e-6
    assert gaps[:50].max() <= 1e-3
    assert auc == pytest.approx(plain_auc, abs=0.003)
