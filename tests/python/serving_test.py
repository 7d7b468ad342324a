import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xxhash

import hotrow
from hotrow import InvalidArgument


def wait_for_step(reader, step):
    deadline = time.monotonic() + 60
    while (served := reader.followed()) is None or served.step != step:
        assert time.monotonic() < deadline, served
        time.sleep(0.01)


def test_a_reader_that_comes_first_does_not_lock_the_trainers_out():
    with hotrow.local_cluster(2, device="cpu") as cluster:
        reader = hotrow.connect(cluster.addresses, read_only=True, device="cpu")
        assert reader.tables() == []
        with pytest.raises(InvalidArgument, match="items"):
            reader.open_table("items")
        workers = [cluster.connect(rank=rank, world_size=2) for rank in range(2)]
        workers[0].table("items", 2).assign([7], [[1, 2]])
        workers[1].variable("bias", np.float32([3, 4]))

        items = reader.open_table("items")
        assert (reader.tables(), items.dim) == (["items"], 2)
        assert items.read([7, 8]).tolist() == [[1, 2], [0, 0]]
        assert reader.open_variable("bias").read().tolist() == [3, 4]
        for change in (lambda: items.pull([8]), items.clear, items.drop, lambda: reader.push({})):
            with pytest.raises(InvalidArgument, match="read-only"):
                change()
        assert len(items) == 1


def test_a_follower_serves_each_checkpoint(embedded, tmp_path):
    table = embedded.table("items", 2)
    with hotrow.local_cluster(2, device="cpu", follow=tmp_path) as cluster:
        reader = cluster.connect()
        assert reader.followed() is None
        for step in range(1, 4):
            table.assign([step], [[step, -step]])
            table.erase([step - 2])
            embedded.save(tmp_path, step=step, increments=5, metadata={"day": str(step)})
            wait_for_step(reader, step)
            keys = [0, 1, 2, 3]
            assert np.array_equal(reader.open_table("items").read(keys), table.read(keys))
        assert reader.followed().metadata["day"] == "3"


def test_top_k_is_exact_and_keeps_the_shape_of_its_queries(client, name):
    random = np.random.default_rng(1)
    keys = random.permutation(500) - 250
    rows = random.integers(-9, 9, (500, 4)).astype(np.float32)
    queries = random.integers(-9, 9, (2, 3, 4))
    table = client.table(name(), 4)
    assert table.top_k(queries, 5)[0].shape == (2, 3, 0)
    table.assign(keys, rows)

    found, scores = table.top_k(queries, 5)
    for at in np.ndindex(2, 3):
        products = rows @ queries[at]
        best = np.lexsort((keys, -products))[:5]
        assert (found[at].tolist(), scores[at].tolist()) == (list(keys[best]), list(products[best]))
    assert table.top_k(queries[0, 0], 900)[0].shape == (500,)
    with pytest.raises(InvalidArgument, match=r"queries must have shape \(4,\)"):
        table.top_k([1, 2, 3], 5)


def test_keys_of_gives_the_keys_of_cells():
    shoe = np.uint64(xxhash.xxh3_64_intdigest(b"shoe")).astype(np.int64)
    missing = -(2**63)
    assert hotrow.keys_of(["shoe", " shoe ", b"shoe"]).tolist() == [shoe] * 3
    assert hotrow.keys_of([["42", 42], [42.0, "42.0"]]).tolist() == [[42, 42]] * 2
    assert hotrow.keys_of("caf\u00e9") == hotrow.keys_of("cafe\u0301")
    for column in (pd.Series([7, None]), pd.Series([7, None], dtype="Int64"), pa.array([7, None])):
        assert hotrow.keys_of(column).tolist() == [7, missing]
    large = pd.Series([2**60 + 1, None], dtype="Int64")
    assert hotrow.keys_of(large).tolist() == [2**60 + 1, missing]
    assert hotrow.keys_of(["10", ""], hexadecimal=True).tolist() == [16, -1]
    assert hotrow.keys_of([]).shape == (0,)
    with pytest.raises(InvalidArgument, match=r"index 1 has .* lost its last digits"):
        hotrow.keys_of(["1", 1.5e18])
    with pytest.raises(InvalidArgument, match="text or a number"):
        hotrow.keys_of([{"a": 1}])


def test_the_example_answers_queries_while_it_trains(tmp_path):
    example = Path(__file__).parents[2] / "examples/online_serving.py"
    printed = subprocess.check_output([sys.executable, example], cwd=tmp_path, timeout=300)
    answers = [json.loads(line) for line in printed.splitlines()]
    assert len(answers) > 1
    assert answers[-1]["precision@10"] > 0.95  # By chance it would be 0.1.
