import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import hotrow

JOBS = {"ps": ["a:1", "b:2"], "worker": ["c:3", "d:4"]}

functions = hotrow.Functions()
seen = functions.per_worker(list)


@functions.define
def add(first, second=0):
    seen.get().append(first)
    return first + second


@functions.define
def fail(error):
    raise error


@functions.define
def fail_once():
    seen.get().append("attempt")
    if seen.get().count("attempt") == 1:
        raise hotrow.Unavailable("a server has gone")
    return seen.get()


@pytest.fixture
def coordinator():
    with ThreadPoolExecutor() as pool, hotrow.Coordinator(functions) as started:
        started.worker = pool.submit(hotrow.work_for, functions, address=started.address)
        yield started
        started.close()


def test_scheduled_functions_take_and_give_objects(coordinator):
    futures = [coordinator.schedule(add, [n], second=["x"]) for n in range(3)]
    coordinator.join()
    assert coordinator.done() and coordinator.worker_count() == 1
    assert [future.get() for future in futures] == [[0, "x"], [1, "x"], [2, "x"]]
    assert coordinator.schedule("fail_once").get() == [[0], [1], [2], "attempt", "attempt"]
    assert coordinator.run(add, 1, 2) == 3
    assert coordinator.reduce("mean", [1, 2]) == 1.5
    with pytest.raises(hotrow.InvalidArgument, match="only on a worker"):
        seen.get()
    with pytest.raises(hotrow.InvalidArgument, match="cannot be pickled"):
        coordinator.schedule(add, threading.Lock())
    coordinator.close()
    assert coordinator.worker.result() is None


@pytest.mark.parametrize(
    ("error", "kind", "text"),
    [
        (KeyError("k"), hotrow.InternalError, "(?s)in fail.*KeyError: 'k'"),
        (hotrow.DataLoss("gone"), hotrow.DataLoss, "gone"),
    ],
)
def test_a_functions_error_is_raised_once(coordinator, error, kind, text):
    future = coordinator.schedule(fail, error)
    for wait in (future.get, coordinator.join):
        with pytest.raises(kind, match=text):
            wait()
    assert coordinator.schedule(add, 1).get() == 1


def test_an_interrupted_worker_leaves_its_task_for_another(coordinator):
    future = coordinator.schedule(fail, SystemExit(3))
    assert coordinator.worker.exception().code == 3
    with pytest.raises(hotrow.Timeout):
        future.get(timeout=0.05)
    coordinator.cancel()
    with pytest.raises(hotrow.Cancelled):
        future.get()


def test_fit(coordinator):
    events = []
    coordinator.fit(
        add,
        epochs=2,
        steps_per_epoch=5,
        steps_per_task=3,
        on_epoch_end=lambda *event: events.append(event),
        evaluation_steps=10,
        evaluation=add,
        evaluation_parts=2,
        on_evaluation=lambda *event: events.append(event),
    )
    assert events == [(0, [3, 2]), (10, [0, 1]), (1, [3, 2])]


def test_a_cluster_spec_gives_each_task_its_options(monkeypatch, tmp_path):
    text = json.dumps({"cluster": JOBS, "task": {"type": "ps", "index": 1}})
    monkeypatch.setenv("TF_CONFIG", text)
    spec = pickle.loads(pickle.dumps(hotrow.ClusterSpec.from_environment()))
    assert (spec.jobs, spec.task.type, spec.task.index) == (JOBS, "ps", 1)
    assert spec.server_options() == {"listen": "b:2", "shard": 1, "shard_count": 2}
    assert spec.coordinator_options() == {"address": "c:3"}

    (tmp_path / "spec").write_text(text)
    worker = hotrow.ClusterSpec.from_file(tmp_path / "spec", ("worker", 1))
    assert worker.client_options() == {"servers": JOBS["ps"], "rank": 1, "world_size": 2}
    with pytest.raises(hotrow.InvalidArgument, match="ps"):
        hotrow.ClusterSpec({"worker": ["c:3"]})
