"""Warm starts on data whose columns have changed."""

import numpy as np
import pytest
from commands import refusal, run, train
from shop import COLUMNS, LABELS, MODELS, predict, saved, visits

FROZEN = ("--lr", 0, "--dense-lr", 0)


def trained(folder, frame, *words):
    job = (saved(frame, folder / "old.csv"), *LABELS, *COLUMNS, "--batch-size", 64, *words)
    return train(*job, "--checkpoint-dir", folder / "old")


def warm(folder, frame, *words):
    job = (saved(frame, folder / "new.csv"), "--batch-size", 64, *words)
    return train(*job, "--warm-start", folder / "old", "--checkpoint-dir", folder / "new")


def with_more_columns(frame):
    """They sort before, between and after the others."""
    ids = [f"x{n % 7}" for n in range(len(frame))]
    return frame.assign(aisle=ids, kind=ids, words=[f"{n}|y" for n in ids], age=frame.price / 3)


@pytest.mark.parametrize("model", MODELS)
def test_added_columns_change_no_score_until_they_are_learned(tmp_path, model):
    trained(tmp_path, visits(3000, 0), "--model", model)
    result = warm(tmp_path, with_more_columns(visits(200, 1)), "--model", model, *FROZEN)
    assert "adds the columns aisle (ids), kind (ids), words (ids), age (numbers)" in result["log"]
    assert "no rows" not in result["log"]
    before, after = (predict(tmp_path / each, tmp_path / "new.csv") for each in ("old", "new"))
    # DeepFM's sum of dots has no weights, so the new vectors' small first values show in it.
    np.testing.assert_allclose(after, before, 0.05 if model == "deepfm" else 1e-5)


@pytest.mark.parametrize("model", MODELS)
def test_a_removed_column_counts_as_one_that_is_always_empty(tmp_path, model):
    trained(tmp_path, visits(3000, 0), "--model", model)
    rows = visits(200, 1)
    result = warm(tmp_path, rows.drop(columns=["item", "look"]), "--model", model, *FROZEN)
    assert "leaves out the columns item (ids), look (numbers)" in result["log"]
    blank = saved(rows.assign(item="never seen", look=""), tmp_path / "blank.csv")
    if model != "dcn-v2":  # Its cross layers give even an empty column a part.
        expected = predict(tmp_path / "old", blank)
        np.testing.assert_allclose(predict(tmp_path / "new", tmp_path / "new.csv"), expected, 1e-5)
    assert "item/" not in run("checkpoint", "inspect", tmp_path / "new", device=None).stdout


@pytest.mark.parametrize("dense", ["allreduce", "server"])
def test_several_workers_learn_a_new_column_and_resume(tmp_path, dense):
    trained(tmp_path, visits(3000, 0), "--dense", dense)
    frame = visits(6000, 1).drop(columns="tags")
    frame["hint"] = np.where(frame.click, "up", "down")
    job = ("--dense", dense, "--servers", 2, "--workers", 2, "--test", tmp_path / "new.csv")
    result = warm(tmp_path, frame, *job)
    assert result["labels"]["click"]["test_auc"] > 0.99
    again = warm(tmp_path, frame, *job)
    assert (again["resumed_steps"], again["digest"]) == (result["steps"], result["digest"])


def test_what_the_first_job_ignored_or_predicted_is_no_input(tmp_path):
    trained(tmp_path, visits(300, 0), "--ignore", "item")
    labels = ("--label", "click,total", "--loss", "logistic,squared")
    log = warm(tmp_path, visits(300, 1).assign(total=range(300), shop="a"), *labels)["log"]
    assert "adds the columns shop (ids)\n" in log
    assert "ignored: item, spent" in log


def test_columns_that_cannot_be_matched_are_refused(tmp_path):
    trained(tmp_path, visits(300, 0))
    other = visits(300, 1)[["click", "spent", "price"]].assign(shop="a")
    job = ("train", saved(other, tmp_path / "other.csv"), "--warm-start", tmp_path / "old")
    assert "has none of this job's ids" in refusal(*job)

    nameless = tmp_path / "nameless.csv"
    visits(300, 0)[["click", "item", "user"]].to_csv(nameless, index=False, header=False)
    train(nameless, "--categorical", "2,3", "--checkpoint-dir", tmp_path / "nameless")
    job = ("train", nameless, "--warm-start", tmp_path / "nameless")
    assert "was trained on other columns" in refusal(*job, "--ignore", 2)
