"""DLPack tensors in device memory, against the same calls on the CPU."""

import os

import numpy as np
import pytest
from device_tensor import DeviceTensor, Stream, from_dlpack
from numpy.testing import assert_array_equal

import hotrow
from hotrow import Bags

RANDOM = np.random.default_rng(1)
KEYS = RANDOM.integers(-20, 20, 60)
ROWS = RANDOM.standard_normal((60, 8), np.float32)
OPTIONS = {"dim": 8, "optimizer": hotrow.Adagrad(lr=0.1)}


@pytest.fixture(scope="module", autouse=True)
def gpu():
    try:
        hotrow.connect(device="cuda").close()
    except hotrow.InvalidArgument as error:
        (pytest.fail if os.environ.get("HOTROW_REQUIRE_GPU") else pytest.skip)(f"no GPU: {error}")


@pytest.fixture(params=["embedded", "2 servers"])
def table(request):
    if request.param == "embedded":
        with hotrow.connect(device="cuda") as client:
            yield client.table("t", **OPTIONS)
    else:
        with hotrow.local_cluster(2, device="cuda") as cluster:
            yield cluster.connect().table("t", **OPTIONS)


@pytest.fixture
def expected(embedded):
    return embedded.table("t", **OPTIONS)


def test_a_step_runs_in_place_on_the_callers_stream(table, expected):
    stream = Stream()
    offsets, weights = np.array([0, 25, 25, 60]), ROWS[:, 0].copy()
    keys = DeviceTensor(KEYS, stream)
    bags = Bags(DeviceTensor(offsets, stream), "sum", DeviceTensor(weights, stream))
    wide = DeviceTensor(np.ones((3, 12), np.float32), stream, lambda whole: whole[:, 2:10])
    # Only the stream orders these: the pooled rows are pushed as their own gradient.
    assert table.pull(keys, bags, out=wide, stream=stream) is wide
    table.client.push({table: (keys, wide, bags)}, stream=stream.cuda_stream)

    bags = Bags(offsets, "sum", weights)
    pooled = expected.pull(KEYS, bags)
    expected.client.push({expected: (KEYS, pooled, bags)})
    assert_array_equal(wide.download(), np.pad(pooled, [(0, 0), (2, 2)], constant_values=1))
    assert table.digest() == expected.digest()
    assert set(keys.consumers) == {stream.cuda_stream}


def test_with_no_stream_a_producer_is_asked_for_the_default_one(table, expected):
    keys = DeviceTensor(KEYS.reshape(6, 10), Stream())
    rows = table.pull(keys)
    assert keys.consumers == [1]
    assert (rows.shape, rows.__dlpack_device__()) == ((6, 10, 8), (2, 0))
    assert_array_equal(from_dlpack(rows), expected.pull(KEYS.reshape(6, 10)))
    table.assign(DeviceTensor(KEYS.reshape(6, 10) + 100, Stream()), rows)
    assert_array_equal(table.read(KEYS + 100), expected.read(KEYS))
    assert table.pull(DeviceTensor(KEYS[:0], Stream())).shape == (0, 8)


@pytest.mark.parametrize(
    ("keys", "view"),
    [
        (KEYS.view(np.uint64), lambda whole: whole),
        (KEYS.astype(np.int32), lambda whole: whole),
        (np.repeat(KEYS, 2), lambda whole: whole[1::2]),
        (KEYS[::-1], lambda whole: whole[::-1]),
    ],
)
def test_other_forms_are_converted(expected, keys, view):
    stream = Stream()
    with hotrow.connect(device="cuda") as client:
        table = client.table("t", **OPTIONS)
        same = DeviceTensor(
            ROWS[0].astype(np.float64), stream, lambda w: np.broadcast_to(w, (60, 8))
        )
        client.push({table: (DeviceTensor(keys, stream, view), same)}, stream=stream)
        expected.client.push({expected: (KEYS, np.tile(ROWS[0], (60, 1)))})
        assert table.digest() == expected.digest()


def test_variables_cross_too(table):
    stream = Stream()
    w = table.client.variable("w", DeviceTensor(ROWS, stream), optimizer=hotrow.SGD(lr=1))
    w.add(DeviceTensor(ROWS, stream), stream=stream)
    table.client.push({w: DeviceTensor(ROWS * 4, stream)}, stream=stream)
    out = w.read(out=DeviceTensor(ROWS, stream), stream=stream)
    assert_array_equal(out.download(), ROWS * -2)
    assert_array_equal(from_dlpack(w.gather(DeviceTensor([3, 1], stream))), ROWS[[3, 1]] * -2)


def test_a_wrong_tensor_is_refused(table, expected):
    with pytest.raises(hotrow.InvalidArgument, match="keys must be integers, not float32"):
        table.pull(DeviceTensor(ROWS[0], Stream()))
    with pytest.raises(hotrow.InvalidArgument, match="on cuda:0, but the client is on cpu"):
        expected.pull(DeviceTensor(KEYS, Stream()))
    assert len(table) == len(expected) == 0
