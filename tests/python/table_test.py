"""Tables, and the tensors that cross to them."""

import copy
import dataclasses
import json
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hotrow
from hotrow import Bags, Gradient, InvalidArgument, Lookup


@pytest.fixture
def table(client, name):
    return client.table(name(), dim=2, optimizer=hotrow.SGD(lr=1), initializer=hotrow.Zeros())


class Foreign:
    """A tensor of some other library."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


def test_a_tables_verbs(client, table):
    assert_array_equal(table.read([1]), [[0, 0]])
    assert len(table) == 0
    result = client.push({table: ([1, 2, 1], [[1, 2], [3, 4], [5, 6]])})
    assert result.accepted
    client.push({table: ([2], [[2, 2]])}, lr=0.5)
    assert_array_equal(table.pull([[1, 2], [3, 1]]), [[[-6, -8], [-4, -5]], [[0, 0], [-6, -8]]])
    assert client.version() == result.version + 1

    table.assign([7, 2], [[1, 1], [np.nan, 1]])
    table.erase([3])
    assert table.stats() == hotrow.TableStats(rows=3, steps=2, skipped_rows=1)
    assert sum(table.shard_sizes()) == 3
    found = {key: list(row) for chunk in table.scan() for key, row in zip(*chunk, strict=True)}
    assert found == {1: [-6, -8], 2: [-4, -5], 7: [1, 1]}


def test_one_call_serves_several_tables_and_bags(client, table, name):
    other = client.table(name(), 1, optimizer=hotrow.SGD(lr=1), initializer=hotrow.Ones())
    table.assign([1, 2], [[1, 2], [3, 4]])
    bags = Bags([0, 2, 2], "mean", weights=[1, 3])
    rows = client.pull({table: ([1, 2], bags), other: [5, 6]})
    assert_array_equal(rows[table], [[2.5, 3.5], [0, 0]])
    assert_array_equal(rows[other], [[1], [1]])

    wide = np.full((2, 4), 9, np.float32)
    ticket = client.read_async(
        [Lookup(table, [2, 1], out=wide[:, :2]), Lookup(other, [5, 0], out=wide[:, 3:])]
    )
    assert ticket.wait() is ticket.wait()
    assert_array_equal(wide, [[3, 4, 9, 1], [1, 2, 9, 0]])
    client.push([Gradient(table, [1, 2], wide[:, 1:3], bags), Gradient(other, [5], [[1]], lr=3)])
    assert_array_equal(table.read([1, 2]), [[0, -0.25], [0, -2.75]])
    assert_array_equal(other.read([5]), [[-2]])


def test_a_scan_streams_a_large_table_once(embedded):
    table = embedded.table("large", 64)
    table.pull(np.arange(50_000))
    chunks = list(table.scan())
    assert len(chunks) > 1
    keys, rows = map(np.concatenate, zip(*chunks, strict=True))
    assert_array_equal(np.sort(keys), np.arange(50_000))
    assert_array_equal(rows, table.read(keys))


KEYS = np.array([5, -1, 7], np.int64)


@pytest.mark.parametrize(
    "keys",
    [
        [5, -1, 7],
        (5, 2**64 - 1, 7),
        [np.uint64(5), -1, np.int8(7)],
        KEYS.astype(np.int32),
        KEYS.astype(">i8"),
        KEYS.astype(object),
        KEYS.view(np.uint64),
        np.repeat(KEYS, 2)[::2],
        KEYS[::-1].copy()[::-1],
        np.frombuffer(KEYS.tobytes(), np.int64),
        np.frombuffer(b"\0" + KEYS.tobytes(), np.int64, offset=1),
        Foreign(KEYS),
        Foreign(np.repeat(KEYS.astype(np.int32), 3)[::3]),
    ],
)
def test_keys_of_any_integer_form_are_converted(embedded, keys):
    table = embedded.table("t", 3)
    assert_array_equal(table.pull(keys), table.read(KEYS))
    assert len(table) == 3


def test_keys_that_no_float_holds_stay_exact(embedded):
    table = embedded.table("t", 1)
    table.pull([-1, 2**63 + 1, 2**63 + 2])
    assert sorted(next(table.scan())[0]) == [-(2**63) + 1, -(2**63) + 2, -1]


@pytest.mark.parametrize(
    "rows",
    [
        np.array([[1, 2], [1, 2]], np.float64),
        np.array([[1, 2], [1, 2]], np.float16),
        np.asfortranarray(np.array([[1, 2], [1, 2]], np.float32)),
        np.broadcast_to(np.array([1, 2], np.float32), (2, 2)),
    ],
)
def test_rows_of_any_real_form_are_converted(embedded, rows):
    table = embedded.table("t", 2, optimizer=hotrow.SGD(lr=1))
    table.assign([1, 2], rows)
    assert_array_equal(table.read([1, 2]), rows)
    embedded.push({table: ([1, 2], rows)})
    assert not table.read([1, 2]).any()


def test_empty_and_scalar_keys(client, table):
    assert table.pull([]).shape == (0, 2)
    assert table.pull(3).shape == (2,)
    assert table.pull([], Bags([0])).shape == (0, 2)
    client.push({table: ([], [])})
    assert table.stats().steps == 1


def test_arrays_that_fit_are_not_copied(embedded):
    table = embedded.table("t", 4)
    keys = np.arange(100_000, dtype=np.uint64)
    wide = np.zeros((len(keys), 6), np.float32)
    tracemalloc.start()
    assert table.pull(Foreign(keys), out=wide[:, 1:5]).base is wide
    embedded.push({table: (keys, Foreign(wide[:, 1:5]))})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < keys.nbytes / 10
    assert wide[:, 1:5].any(axis=1).all()


def read_only(shape):
    array = np.zeros(shape, np.float32)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t.pull([1.0]), "table 't': keys must be integers, not float64"),
        (lambda t: t.pull(np.ones(2, np.float32)), "keys must be integers, not float32"),
        (lambda t: t.pull([True]), "keys must be integers, not bool"),
        (lambda t: t.pull(["a"]), "keys must be integers"),
        (lambda t: t.pull(None), "keys must be integers"),
        (lambda t: t.pull([2**64]), "must fit in 64 bits"),
        (lambda t: t.pull([[1], [1, 2]]), "cannot be read as an array"),
        (lambda t: t.pull([1], out=np.zeros((1, 2))), "out must be float32, not float64"),
        (lambda t: t.pull([1], out=read_only((1, 2))), "must be a writable"),
        (lambda t: t.pull([1], out=[[0, 0]]), "must be an array or tensor"),
        (lambda t: t.pull([1], out=np.zeros((1, 4), np.float32)[:, ::2]), "must be contiguous"),
        (lambda t: t.pull([1, 2], Bags([0, 1])), "end at the number of keys"),
        (lambda t: t.pull([1], Bags([])), "one more entry than bags"),
        (lambda t: t.pull([1], Bags([0, 1], "max")), "one of 'sum', 'mean', 'sqrtn', not 'max'"),
        (lambda t: t.pull([1], Bags([0, 1], weights=[1, 2])), r"weights must have shape \(1,\)"),
        (lambda t: t.pull([1], stream="main"), "a stream must be"),
        (lambda t: t.assign([1], [1, 2]), r"rows must have shape \(1, 2\), not \(2,\)"),
        (lambda t: t.assign([1], [[1j, 2]]), "must be real numbers"),
        (lambda t: t.reserve(-1), "rows must be a whole number"),
        (
            lambda t: t.client.push({t: ([1, 2, 3], np.ones((2, 3)))}),
            r"shape \(3, 2\), not \(2, 3\)",
        ),
        (lambda t: t.client.push({t: np.ones((1, 2))}), r"must be \(keys, rows"),
        (lambda t: t.client.push({"t": ([1], [[1, 2]])}), "'t' is not a table"),
        (lambda t: t.client.push({t: ([1], [[1, 2]])}, lr=-1), "table 't'"),
        (lambda t: t.client.push({t: ([1], [[1, 2]])}, lr="high"), "must be a number"),
        (lambda t: t.client.pull(t), "takes a dict by table"),
        (lambda t: t.client.table("t", 3), "exists with dim 2"),
        (lambda t: t.client.table("u", 2.5), "dim must be a whole number"),
        (lambda t: t.client.table("u", 2, optimizer="adam"), "optimizer must be one of hotrow's"),
        (lambda t: t.client.table("u", 2, optimizer=hotrow.SGD(lr="1")), "lr must be a number"),
        (lambda t: t.client.table("u", 2, initializer=np.zeros), "must be one of hotrow's"),
        (lambda t: hotrow.connect(updates="hogwild"), "one of 'sync', 'async', 'quorum'"),
        (lambda t: hotrow.connect(timout=1), "there is no option 'timout'"),
        (lambda t: hotrow.connect(timeout=float("inf")), "a number of seconds"),
        (lambda t: hotrow.connect(world_size=2), "needs servers"),
        (lambda t: hotrow.connect(device="cpu").push({t: ([], [])}), "from another client"),
        (pickle.dumps, "cannot be pickled"),
        (copy.deepcopy, "cannot be pickled"),
    ],
)
def test_a_wrong_call_says_why_and_changes_nothing(embedded, call, message):
    table = embedded.table("t", 2)
    with pytest.raises(InvalidArgument, match=message):
        call(table)
    assert table.stats() == hotrow.TableStats(0, 0, 0)


def changed(options):
    """The dataclass with each field changed in turn."""
    others = {"lr_power": -1, "fan": "out", "distribution": "normal", "low": -1}
    for field, value in vars(options).items():
        other = not value if isinstance(value, bool) else others.get(field, 0.25)
        yield dataclasses.replace(options, **{field: other})


@pytest.mark.parametrize(
    "optimizer",
    [
        hotrow.SGD(momentum=0.5),
        hotrow.RMSprop(momentum=0.5),
        *(each() for each in (hotrow.Adagrad, hotrow.RowwiseAdagrad, hotrow.Adam, hotrow.Adamax)),
        *(each() for each in (hotrow.NAdam, hotrow.Adadelta, hotrow.FTRL)),
    ],
    ids=repr,
)
def test_every_field_of_an_optimizer_reaches_the_shard(embedded, optimizer):
    embedded.table("t", 1, optimizer=optimizer)
    for other in changed(optimizer):
        with pytest.raises(InvalidArgument, match="exists with"):
            embedded.table("t", 1, optimizer=other)


def test_initializers(embedded):
    def draw(initializer, seed=0):
        table = embedded.table(f"{initializer}{seed}", 50, initializer=initializer, seed=seed)
        return table.pull(range(400))

    assert (draw(hotrow.Constant(3)) == 3).all()
    uniform = draw(hotrow.Uniform(2, 4))
    assert_allclose([uniform.min(), uniform.max()], [2, 4], atol=0.01)
    normal = draw(hotrow.Normal(5, 2))
    assert_allclose([normal.mean(), normal.std()], [5, 2], atol=0.05)
    assert_allclose(abs(draw(hotrow.TruncatedNormal(0, 1))).max(), 2, atol=0.01)
    assert_allclose(draw(hotrow.HE_UNIFORM).max(), (6 / 50) ** 0.5, atol=0.01)


def test_a_schedule_gives_the_rate_and_its_error_comes_through(embedded):
    table = embedded.table("t", 1, initializer=hotrow.Zeros(), schedule=lambda v: [1, 10][v])
    for _ in range(2):
        table.pull([0])
        embedded.push({table: ([0], [[1]])})
    assert table.pull([0]) == -11
    with pytest.raises(IndexError):
        embedded.push({table: ([0], [[1]])})


def test_a_quorum_refuses_a_stale_push_until_it_is_repeated():
    with hotrow.local_cluster(1, device="cpu", updates="quorum") as cluster:
        slow, quick = cluster.connect(), cluster.connect()
        table = slow.table("t", 1)
        attempts = []

        def step():
            table.pull([1])
            if not attempts:
                quick.push({})
            attempts.append(slow.push({table: ([1], [[1]])}))
            return attempts[-1]

        assert hotrow.repeat_until_accepted(step) == hotrow.PushResult(True, 2, 0)
        assert attempts[0] == hotrow.PushResult(False, 1, 1)
        assert slow.traffic().sent > slow.traffic().received > 0


def test_an_error_shows_a_names_control_characters_as_escapes(embedded):
    name = "a\x1b[2J\r\x9b"
    table = embedded.table(name, 2)
    for call in (lambda: embedded.table(name, 3), lambda: table.assign([1], [[1, 2, 3]])):
        with pytest.raises(InvalidArgument) as refusal:
            call()
        assert r"'a\x1b[2J\x0d\xc2\x9b'" in str(refusal.value)


def test_checkpoints(embedded, cluster, tmp_path):
    table = embedded.table("saved", 4, optimizer=hotrow.Adam())
    embedded.push({table: (np.arange(100), np.ones((100, 4)))})
    assert embedded.resume(tmp_path / "series") is None
    embedded.save(tmp_path / "series", step=1, increments=1)
    calls = []
    ticket = embedded.save_async(
        tmp_path / "series",
        step=2,
        increments=1,
        metadata={"é": "x"},
        progress=lambda: calls.append(1),
    )
    info = ticket.wait()
    assert (info.step, info.parent, info.metadata) == (2, "step-000000001", {"é": "x"})
    assert ticket.is_done() and calls

    with cluster.connect() as remote:
        restored = remote.table("saved", 4, optimizer=hotrow.Adam())
        with pytest.raises(KeyError):
            remote.restore(tmp_path / "series", check=lambda seen: seen.metadata["absent"])
        assert len(restored) == 0
        assert remote.restore(tmp_path / "series", version=False) == info
        assert restored.digest() == table.digest()
        with pytest.raises(InvalidArgument, match="outside its data folder"):
            remote.save(tmp_path.parents[1] / "elsewhere")

    manifest = tmp_path / "series/step-000000001/manifest.json"
    (manifest.parent / json.loads(manifest.read_text())["parts"][0]["file"]).unlink()
    with pytest.raises(hotrow.DataLoss, match="is missing"):
        embedded.restore(tmp_path / "series")
