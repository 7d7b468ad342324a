"""Exports of trained models, which other programs score."""

import gzip
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from commands import PATIENCE, run, train
from shop import COLUMNS, LABELS, MODELS, numbers_in, predict, saved, visits
from sklearn.metrics import roc_auc_score

ROOT = Path(__file__).parents[2]
DATA = os.environ.get("HOTROW_TEST_DATA")


def export(checkpoint, path, dtype="fp32"):
    run("checkpoint", "export", checkpoint, path, "--dtype", dtype, device=None)
    return path / "model.safetensors"


def imported(path):
    run("checkpoint", "import", path, path.parent / "imported", device=None)
    return path.parent / "imported"


def score_with_numpy(path, rows):
    command = [sys.executable, ROOT / "examples/score_export.py", path, rows]
    return numbers_in(subprocess.check_output(command, text=True, timeout=PATIENCE))


@pytest.mark.parametrize("model", MODELS)
def test_numpy_scores_an_export_as_predict_does(tmp_path, model):
    job = (saved(visits(3000, 0), tmp_path / "train.csv"), *LABELS, *COLUMNS, "--batch-size", 64)
    train(*job, "--model", model, "--checkpoint-dir", tmp_path / "run")
    rows = saved(visits(100, 1, users=30).rename(columns=str.title), tmp_path / "rows.csv")
    exact = export(tmp_path / "run", tmp_path / "fp32")
    np.testing.assert_allclose(score_with_numpy(exact, rows), predict(tmp_path / "run", rows), 1e-4)
    small = export(tmp_path / "run", tmp_path / "int8", "int8")
    np.testing.assert_allclose(score_with_numpy(small, rows), predict(imported(small), rows), 1e-4)


def test_a_model_of_format_one_is_described(tmp_path):
    checkpoint = ROOT / "tests/fixtures/format-1/job"
    header = [f"I{n}" for n in range(1, 14)] + [f"C{n}" for n in range(1, 27)]
    rows = tmp_path / "rows.csv"
    rows.write_text(f"{','.join(header)}\n{'7,-3,,' * 4}1{',0000000a' * 25},\n")
    scores = score_with_numpy(export(checkpoint, tmp_path), rows)
    np.testing.assert_allclose(scores, predict(checkpoint, rows), 1e-5)


@pytest.mark.skipif(not DATA, reason="HOTROW_TEST_DATA is not set")
@pytest.mark.parametrize("model", ["dlrm", "deepfm"])
def test_int8_costs_little_auc_on_criteo(tmp_path, model):
    test = Path(DATA, "criteo/test.tsv.gz")
    train(test.with_name("train.tsv.gz"), "--model", model, "--checkpoint-dir", tmp_path / "run")
    labels = [int(line[:1]) for line in gzip.decompress(test.read_bytes()).splitlines()]
    small = imported(export(tmp_path / "run", tmp_path / "int8", "int8"))
    exact, rounded = (
        roc_auc_score(labels, predict(each, test)) for each in (tmp_path / "run", small)
    )
    print(f"{model}: AUC {exact:.6f}, and with int8 {rounded:.6f}")
    assert exact > 0.75
    assert 0 < abs(exact - rounded) < 0.002
