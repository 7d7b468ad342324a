"""`hotrow predict --listen`, as Triton's client and plain HTTP see it."""

import contextlib
import http.client
import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.http as triton
from commands import HOTROW, PATIENCE, refusal, train
from shop import COLUMNS, LABELS, predict, saved, visits
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

INFER = "/v2/models/model/infer"
FEATURES = ["user", "item", "price", "tags", "topics", "look"]
ROWS = visits(50, 1, users=30)


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    for name in ("HOTROW_TOKEN", "HOTROW_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("listen")
    fit(folder, folder / "run")
    return folder


@pytest.fixture(scope="module")
def expected(folder):
    return predict(folder / "run", saved(ROWS, folder / "rows.csv"))


def fit(folder, series, *words):
    job = (saved(visits(2000, 0), folder / "train.csv"), *LABELS, *COLUMNS, "--batch-size", 100)
    return train(*job, "--checkpoint-dir", series, *words)


@contextlib.contextmanager
def listening(checkpoint, *words, device="cpu"):
    command = [HOTROW, "predict", "--checkpoint", checkpoint, "--listen", "127.0.0.1:0", *words]
    process = subprocess.Popen([*command, "--device", device], stdout=subprocess.PIPE, text=True)
    try:
        yield process.stdout.readline().strip()
        process.terminate()
        assert process.wait(PATIENCE) == 0
    finally:
        process.kill()
        process.communicate(timeout=PATIENCE)


@pytest.fixture
def address(folder):
    with listening(folder / "run", "--batch-size", "16") as address:
        yield address


def arrays_of(frame):
    return {
        name: np.array(frame[name].tolist(), None if name in ("user", "price") else object)
        for name in FEATURES
    }


def infer(address, arrays, binary=True, model="model", **options):
    inputs = []
    for name, array in arrays.items():
        inputs.append(triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)))
        inputs[-1].set_data_from_numpy(array, binary_data=binary)
    outputs = [triton.InferRequestedOutput(name, binary) for name in ("click", "spent")]
    with triton.InferenceServerClient(address) as client:
        result = client.infer(model, inputs, outputs=None if binary else outputs, **options)
    return np.stack([result.as_numpy("click"), result.as_numpy("spent")], axis=1)


def ask(address, path, body=None, **headers):
    with contextlib.closing(http.client.HTTPConnection(address, timeout=PATIENCE)) as connection:
        text = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, text, headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def one_row(**changes):
    inputs = {n: {"datatype": "BYTES", "shape": [1], "data": [str(ROWS[n][0])]} for n in FEATURES}
    for name, change in changes.items():
        inputs[name] = None if change is None else inputs["item"] | change
    return {"inputs": [{"name": name, **each} for name, each in inputs.items() if each]}


def test_a_real_client_gets_the_scores_of_a_file(address, expected):
    with triton.InferenceServerClient(address) as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        assert client.is_model_ready("model", "20")
        assert not client.is_model_ready("model", "19")
        assert not client.is_model_ready("other")
        assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
        metadata = client.get_model_metadata("model")
    assert [each["name"] for each in metadata["inputs"]] == FEATURES
    assert metadata["inputs"][-1] == {"name": "look", "datatype": "FP32", "shape": [-1, 3]}
    assert [each["name"] for each in metadata["outputs"]] == ["click", "spent"]
    for options in ({}, {"binary": False}, {"request_compression_algorithm": "gzip"}):
        np.testing.assert_allclose(infer(address, arrays_of(ROWS), **options), expected, 1e-5)
    assert infer(address, arrays_of(ROWS[:0])).shape == (0, 2)


@pytest.mark.parametrize("binary", [True, False])
def test_any_type_and_shape_of_the_same_values_scores_the_same(address, expected, binary):
    tags = [[*filter(None, cell.split("|")), "", "", ""][:3] for cell in ROWS.tags]
    arrays = arrays_of(ROWS) | {
        "price": np.array([f" {each}" for each in ROWS.price], object),
        "tags": np.array(tags, object),
        "topics": np.array([cell.split("|") for cell in ROWS.topics], object),
        "look": np.float32([cell.split("|") for cell in ROWS.look]),
        "click": np.ones(len(ROWS), bool),
    }
    del arrays["user"]
    for dtype in (np.int8, np.int32, np.float32, np.float64):
        users = {"User": ROWS.user.to_numpy(dtype)[:, None]}
        np.testing.assert_allclose(infer(address, arrays | users, binary), expected, 1e-5)


def test_missing_values_are_empty_cells(address):
    blank = {"data": [""]}
    _, answer = ask(address, INFER, one_row(user=blank, price=blank) | {"id": "7"})
    assert (answer["id"], answer["model_version"]) == ("7", "20")
    null = {"datatype": "FP32", "data": [None]}
    assert ask(address, INFER, one_row(user=null, price=null))[1]["outputs"] == answer["outputs"]
    nan = {name: np.float32([np.nan]) for name in ("user", "price")}
    assert infer(address, arrays_of(ROWS[:1]) | nan)[0, 0] == answer["outputs"][0]["data"][0]


def test_requests_that_share_batches_each_get_their_own_rows(address, expected):
    def score(first):
        rows = slice(first % 50, first % 50 + 1 + first % 23)
        inputs = [
            {"name": name, "datatype": "BYTES", "shape": [len(cells)], "data": [*map(str, cells)]}
            for name, cells in ROWS[rows].items()
        ]
        outputs = ask(address, INFER, {"inputs": inputs})[1]["outputs"]
        np.testing.assert_allclose(np.transpose([o["data"] for o in outputs]), expected[rows], 1e-5)

    with ThreadPoolExecutor(16) as threads:
        list(threads.map(score, range(300)))


def test_a_bad_request_is_told_why_and_harms_no_other(address):
    binary = {
        "name": "user",
        "datatype": "INT64",
        "shape": [1],
        "parameters": {"binary_data_size": 8},
    }
    many = {"shape": [65537], "data": [""] * 65537}
    for body, reason in [
        ("{", "malformed"),
        ("[" * 100_000, "deep"),
        ({}, "no list of 'inputs'"),
        ({"inputs": []}, "lacks the inputs user, item"),
        ({"inputs": [binary]}, "cut short"),
        (one_row(tags=None), "lacks the inputs tags"),
        (one_row(colour={}), "no input 'colour'"),
        (one_row(USER={}), "input 'user' twice"),
        (one_row(price={"data": ["dear"]}), "input 'price', at index 0, should be a finite number"),
        (one_row(price={"data": [1e39]}), "finite number"),
        (one_row(user={"datatype": "FP32", "data": [1e9]}), "lost its last digits"),
        (one_row(user={"datatype": "FP8"}), "its datatype is 'FP8'"),
        (one_row(user={"shape": [2]}), "fewer elements"),
        (one_row(user={"shape": [-1]}), "its shape must be"),
        (one_row(item={"shape": [2], "data": [1, 2]}), "has 2 rows"),
        (one_row(user={"shape": [1, 2], "data": [[1, 2]]}), "one value for each row"),
        (one_row(look={"shape": [1, 4], "data": [1, 2, 3, 4]}), "more numbers than the 3"),
        (one_row(**dict.fromkeys(FEATURES, many)), "the limit is 65536"),
        (one_row() | {"outputs": [{"name": "buy"}]}, "no output 'buy'"),
    ]:
        status, answer = ask(address, INFER, body)
        assert (status, reason in answer["error"]) == (400, True), (reason, answer)
    assert ask(address, INFER, " " * (33 << 20))[0] == 413
    assert ask(address, "/predict", one_row())[0] == 404
    assert ask(address, INFER, one_row())[0] == 200


def test_connections_past_the_limit_are_refused_at_once(address):
    host, port = address.split(":")
    with contextlib.ExitStack() as held:
        for _ in range(512):
            held.enter_context(socket.create_connection((host, int(port)), PATIENCE))
        status, answer = ask(address, INFER, one_row())
    assert (status, "limit is 512" in answer["error"]) == (503, True)


def test_with_a_token_only_health_is_open(folder, monkeypatch):
    monkeypatch.setenv("HOTROW_TOKEN", "a secret")
    with listening(folder / "run", "--name", "ctr") as address:
        assert ask(address, "/v2/health/ready") == (200, {"ready": True})
        assert ask(address, "/v2/models/ctr")[0] == 401
        with pytest.raises(InferenceServerException, match="Bearer"):
            infer(
                address, arrays_of(ROWS), model="ctr", headers={"Authorization": "Bearer b secret"}
            )
        token = {"Authorization": "Bearer a secret"}
        assert len(infer(address, arrays_of(ROWS), model="ctr", headers=token)) == len(ROWS)


def test_with_no_token_it_is_closed_to_other_hosts_and_web_pages(folder, address):
    assert "needs a token" in refusal(
        "predict", "--checkpoint", folder / "run", "--listen", "0.0.0.0:0"
    )
    assert ask(address, INFER, one_row(), Origin="https://example.com")[0] == 401
    assert ask(address, INFER, one_row(), Host="example.com:80")[0] == 401
    assert ask(address, INFER, one_row(), Host="localhost:80")[0] == 200


@pytest.mark.skipif(os.geteuid() != 0, reason="other users need root")
def test_with_no_token_it_is_closed_to_other_users(address):
    source = f"""
import encodings.idna, http.client, os
os.setuid(4321)
connection = http.client.HTTPConnection("{address}")
connection.request("GET", "/v2/models/model")
print(connection.getresponse().read())
"""
    printed = subprocess.check_output([sys.executable, "-c", source], text=True, timeout=PATIENCE)
    assert "belongs to uid 4321" in printed


def await_version(address, step):
    deadline = time.monotonic() + PATIENCE
    while ask(address, "/v2/models/model")[1].get("versions") != [str(step)]:
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_it_follows_a_job_and_then_one_with_another_model(tmp_path):
    series, rows = tmp_path / "run", saved(ROWS, tmp_path / "rows.csv")
    often = ("--checkpoint-steps", 2, "--checkpoint-increments", 5)
    with listening(series, "--follow") as address, ThreadPoolExecutor() as threads:
        assert ask(address, "/v2/health/ready")[0] == 503
        assert ask(address, INFER, one_row()) == (
            503,
            {"error": "the series has no checkpoint yet"},
        )
        await_version(address, fit(tmp_path, series, *often)["steps"])
        training = threads.submit(fit, tmp_path, series, *often, "--epochs", 4)
        while not training.done():
            assert "error" not in ask(address, INFER, one_row())[1]
        await_version(address, training.result()["steps"])
        np.testing.assert_allclose(infer(address, arrays_of(ROWS)), predict(series, rows), 1e-5)

        shutil.rmtree(series)
        assert ask(address, INFER, one_row())[0] == 200
        await_version(address, fit(tmp_path, series, "--model", "deepfm", "--dim", 4)["steps"])
        np.testing.assert_allclose(infer(address, arrays_of(ROWS)), predict(series, rows), 1e-5)


def test_flags_that_do_not_go_together_are_refused(folder):
    command = ("predict", "--checkpoint", folder / "run")
    assert "--listen" in refusal(*command)
    assert "--listen" in refusal(*command, folder / "train.csv", "--follow")
    assert "--listen" in refusal(*command, folder / "train.csv", "--listen", "127.0.0.1:0")
    assert "no checkpoint" in refusal(
        "predict", "--checkpoint", folder / "none", "--listen", "127.0.0.1:0"
    )


def test_no_score_mixes_two_models_and_no_request_fails_between_them(tmp_path):
    jobs = [(), ("--seed", 5), ("--dim", 4), ("--model", "lr")]
    row, scores = saved(ROWS[:1], tmp_path / "row.csv"), {}
    for epochs, words in enumerate(jobs, 1):
        step = fit(tmp_path, tmp_path / str(epochs), *words, "--epochs", epochs)["steps"]
        scores[str(step)] = predict(tmp_path / str(epochs), row)[0, 0]
    (tmp_path / "1").rename(tmp_path / "run")
    with listening(tmp_path / "run", "--follow") as address:
        for before, epochs in itertools.pairwise([1, 4, 3, 1, 2]):
            (tmp_path / "run").rename(tmp_path / str(before))
            (tmp_path / str(epochs)).rename(tmp_path / "run")
            deadline, version = time.monotonic() + PATIENCE, None
            while version != str(20 * epochs):
                status, answer = ask(address, INFER, one_row())
                assert (status, time.monotonic() < deadline) == (200, True), answer
                version = answer["model_version"]
                assert answer["outputs"][0]["data"][0] == pytest.approx(scores[version], 1e-5)


def test_sparse_features_are_written_as_in_their_files(tmp_path):
    (tmp_path / "train.svm").write_text("1 3:1 11:0.5\n0 4:1 11:2\n" * 100)
    train(tmp_path / "train.svm", "--model", "deepfm", "--checkpoint-dir", tmp_path / "run")
    expected = predict(tmp_path / "run", tmp_path / "train.svm")[:2, 0]

    def score(*cells):
        features = {"name": "features", "datatype": "BYTES", "shape": [len(cells)], "data": cells}
        return ask(address, INFER, {"inputs": [features]})[1]

    with listening(tmp_path / "run") as address:
        assert score("3:1  11:0.5", "4|11:2")["outputs"][0]["data"] == pytest.approx(expected, 1e-5)
        assert "with no field" in score("0:3:1")["error"]
