"""Jobs with several labels, amounts and weights. scikit-learn checks their scores."""

import io

import numpy as np
import pandas as pd
import pytest
from commands import refusal, run, train
from sklearn import metrics

FEATURES = ("--categorical", "user,item", "--ignore", "*")
ALL = ("--label", "price,buy,click", "--loss", "squared,logistic,logistic", "--weight", "w")


def samples(rows, seed):
    """A click depends on the user, a purchase on the item, and the price on both."""
    draw = np.random.default_rng(seed)
    user, item = draw.integers(20, size=(2, rows))
    return pd.DataFrame(
        {
            "click": (draw.random(rows) < np.where(user % 2, 0.9, 0.1)).astype(int),
            "user": user,
            "w": draw.choice([0, 0.5, 1, 3], rows),
            "buy": np.where(draw.random(rows) < np.where(item < 10, 0.9, 0.1), "yes", "no"),
            "item": item,
            "price": -50_000
            + 10_000 * (user % 3)
            + 20_000 * (item % 2)
            + draw.integers(-9, 9, rows),
        }
    )


@pytest.fixture
def files(tmp_path):
    samples(6000, 0).to_csv(tmp_path / "train.csv", index=False)
    samples(1000, 1).to_csv(tmp_path / "test.csv", index=False)
    return tmp_path / "train.csv", "--test", tmp_path / "test.csv", "--batch-size", 64


def predict(checkpoint, path, *words):
    printed = run("predict", "--checkpoint", checkpoint, path, *words).stdout
    return np.loadtxt(io.StringIO(printed), delimiter=",")


@pytest.mark.parametrize("model", ["dlrm", "dcn-v2", "deepfm", "wide-deep", "lr"])
def test_each_label_gets_its_own_predictions_and_weighted_scores(files, tmp_path, model):
    saved = tmp_path / "saved"
    job = (*files, *FEATURES, *ALL, "--model", model, "--epochs", 3, "--lr", 0.1)
    result = train(*job, "--checkpoint-dir", saved, "--workers", 2)
    test = samples(1000, 1)
    price, buy, click = predict(saved, tmp_path / "test.csv").T
    scores = result["labels"]
    assert list(scores) == ["price", "buy", "click"]
    rmse = metrics.root_mean_squared_error(test.price, price, sample_weight=test.w)
    assert scores["price"]["test_rmse"] == result["test_rmse"] == pytest.approx(rmse, rel=1e-3)
    assert rmse < test.price.std() / 5
    for name, labels, predicted in [("buy", test.buy == "yes", buy), ("click", test.click, click)]:
        auc = metrics.roc_auc_score(labels, predicted, sample_weight=test.w)
        loss = metrics.log_loss(labels, predicted, sample_weight=test.w)
        assert scores[name]["test_auc"] == pytest.approx(auc, abs=1e-3)
        assert scores[name]["test_logloss"] == pytest.approx(loss, abs=1e-4)
        assert auc > 0.85


def test_rows_are_scored_without_labels_and_weights_and_after_an_export(files, tmp_path):
    saved, bare = tmp_path / "saved", tmp_path / "bare.csv"
    model = ("--model", "dcn-v2", "--bottom", 7, "--top", "9,5", "--cross-layers", 3)
    train(*files, *FEATURES, *ALL, *model, "--cross-rank", 2, "--checkpoint-dir", saved)
    expected = predict(saved, tmp_path / "test.csv")
    bare.write_text(samples(1000, 1)[["item", "user"]].to_csv(index=False) + "1,2,3\n")
    scored = predict(saved, bare, "--skip-bad-lines")
    np.testing.assert_allclose(scored[:-1], expected, rtol=1e-4)
    assert np.isnan(scored[-1]).all()
    run("checkpoint", "export", saved, tmp_path / "export", device=None)
    run("checkpoint", "import", tmp_path / "export", tmp_path / "imported", device=None)
    np.testing.assert_array_equal(predict(tmp_path / "imported", tmp_path / "test.csv"), expected)


def test_parquet_gives_what_text_does(files, tmp_path):
    samples(6000, 0).to_parquet(tmp_path / "train.parquet")
    from_text = train(*files, *FEATURES, *ALL)
    assert (
        train(tmp_path / "train.parquet", *files[1:], *FEATURES, *ALL)["digest"]
        == from_text["digest"]
    )


def test_weights_move_the_prediction_to_the_weighted_mean(tmp_path):
    table, wabbit = tmp_path / "a.csv", tmp_path / "a.vw"
    table.write_text("label,user,w\n" + "1,a,3\n0,a,1\n1,a,0\n" * 2000)
    wabbit.write_text("1 3 |u a\n0 |u a\n1 0 |u a\n" * 2000)
    for path, weight in [(table, "w"), (wabbit, "importance")]:
        saved = tmp_path / weight
        train(path, "--model", "lr", "--weight", weight, "--epochs", 10, "--checkpoint-dir", saved)
        assert predict(saved, path)[0] == pytest.approx(0.75, abs=0.02)


def test_a_resumed_job_keeps_its_labels_and_a_warm_start_its_scale(files, tmp_path):
    job = (*FEATURES, "--label", "price", "--loss", "squared", "--dense-optimizer", "adagrad")
    saved = ("--checkpoint-dir", tmp_path / "saved")
    train(*files, *job, *saved)
    resumed = train(*files, *job, *saved, "--epochs", 2)
    assert resumed["digest"] == train(*files, *job, "--epochs", 2)["digest"]
    assert "a sample's weight is w" in refusal("train", *files, *job, *saved, "--weight", "w")
    assert "--top 128,64, but this job has 8" in refusal("train", *files, *job, *saved, "--top", 8)

    samples(6000, 0).nlargest(300, "price").to_csv(tmp_path / "dear.csv", index=False)
    frozen = ("--warm-start", tmp_path / "saved", "--lr", 0, "--dense-lr", 0)
    warm = train(tmp_path / "dear.csv", *files[1:], *job, *frozen)
    assert warm["test_rmse"] == pytest.approx(resumed["test_rmse"], rel=1e-5)


def test_a_warm_start_keeps_each_label_at_its_output(files, tmp_path):
    train(*files, *FEATURES, "--label", "click,buy", "--checkpoint-dir", tmp_path / "saved")
    warm = ("train", *files, *FEATURES, "--warm-start", tmp_path / "saved")
    assert "other outputs" in refusal(*warm, "--label", "buy,click")
    assert "other outputs" in refusal(*warm, "--label", "click,price", "--loss", "logistic,squared")


def test_an_import_takes_any_dense_optimizer(tmp_path):
    job = ("--generate", 100, "--dense-optimizer", "adagrad")
    train(*job, "--checkpoint-dir", tmp_path / "saved")
    run("checkpoint", "export", tmp_path / "saved", tmp_path / "export", device=None)
    run("checkpoint", "import", tmp_path / "export", tmp_path / "imported", device=None)
    assert train(*job, "--warm-start", tmp_path / "imported")["steps"] == 1
    assert "do not apply" in refusal("train", *job, "--loss", "squared")


def test_an_amount_that_the_first_rows_lack_does_not_drown_the_other_label(files, tmp_path):
    rows = samples(30_000, 0)
    rows.loc[:20_000, "price"] = 0
    rows.to_csv(files[0], index=False)
    result = train(*files, *FEATURES, "--label", "click,price", "--loss", "logistic,squared")
    assert result["test_auc"] > 0.85


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--label", "click,click"], "twice"),
        (["--label", "click,nothing"], "--label names 'nothing'"),
        (["--label", "click,price"], "predict the amount with --loss squared"),
        (["--label", "click,buy", "--loss", "squared"], "needs a label of numbers"),
        (["--label", "click", "--loss", "squared,logistic"], "2 values for 1 label"),
        (["--label", "price", "--loss", "squared", "--threshold", 1], "make clicks"),
        (["--label", "click", "--weight", "price"], "should be a weight"),
        (["--label", "click", "--weight", "click"], "so does another flag"),
        (["--label", "click", "--top", "8,,4"], "such as 512,256"),
        (["--label", "click", "--top", "60000,60000"], "more than 100000000 weights"),
        (["--label", "click", "--cross-rank", 4], "need --model dcn-v2"),
        (["--label", "click", "--model", "deepfm", "--bottom", 4], "--bottom needs"),
    ],
)
def test_refuses(files, words, message):
    assert message in refusal("train", *files, *FEATURES, *words)


def test_a_label_whose_name_has_a_comma_is_one_label(tmp_path):
    (tmp_path / "a.csv").write_text('user,"paid, or not"\n' + "a,1\nb,0\n" * 50)
    assert "where paid,_or_not is 1" in train(tmp_path / "a.csv", "--label", "paid, or not")["log"]
