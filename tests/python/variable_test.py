import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hotrow
from hotrow import InvalidArgument

VALUES = np.arange(10, dtype=np.float32).reshape(5, 2)


def test_a_variables_verbs(client, name):
    w = client.variable(name(), VALUES, partitioner=hotrow.FixedShards(2), aggregation="mean")
    assert (w.shape, w.dtype) == ((5, 2), np.float32)
    assert [(part.first_row, part.shape) for part in w.parts] == [(0, (3, 2)), (3, (2, 2))]
    w.add(VALUES)
    w.subtract(np.ones((5, 2)))
    assert_array_equal(w.read(), 2 * VALUES - 1)
    w.assign(np.zeros((5, 2)))
    w.scatter([4], [[1, 2]])
    w.scatter_add([4, 4], [[1, 1], [1, 1]])
    w.scatter_subtract([0], [[1, 1]])
    assert_array_equal(w.gather([[4], [0]]), [[[3, 4]], [[-1, -1]]])
    w.assign_replicas([VALUES, 3 * VALUES])
    assert_array_equal(w.read(), 2 * VALUES)
    beside = client.variable(name(), 1.5, colocate_with=w.parts[1])
    assert (beside.read(), beside.parts[0].shard) == (1.5, w.parts[1].shard)


def test_variables_step_with_tables(client, name):
    sgd = hotrow.SGD(lr=1)
    table = client.table(name(), 1, optimizer=sgd, initializer=hotrow.Zeros())
    whole = client.variable(name(), VALUES, optimizer=sgd, schedule=lambda version: 2)
    rows = client.variable(name(), VALUES, optimizer=sgd, partitioner=hotrow.FixedShards(5))
    copies = [hotrow.VariableCopy(whole), hotrow.VariableCopy(rows)]
    assert client.pull_variables(copies) == 6
    client.push({table: ([1], [[1]]), whole: VALUES, rows: ([1], [[2, 3]])})
    assert client.pull_variables(copies) < 7
    assert client.pull_variables(copies) == 0
    assert_array_equal(copies[0].values, -VALUES)
    assert_array_equal(copies[1].values[:2], [[0, 1], [0, 0]])
    assert (table.read([1]), whole.stats().steps) == (-1, 1)


def test_initializers_and_partitioners_may_be_functions(client, name):
    calls = []

    def by_part(shape, offset):
        calls.append((shape, offset))
        return np.full(shape, offset[0])

    def partitioner(shape, dtype):
        assert (shape, dtype) == ((4, 1), np.int32)
        return 2, 1

    w = client.variable(name(), by_part, shape=(4, 1), dtype=np.int32, partitioner=partitioner)
    assert calls == [((2, 1), (0, 0)), ((2, 1), (2, 0))]
    assert_array_equal(w.read(), [[0], [0], [2], [2]])
    assert_array_equal(client.variable(name(), lambda: VALUES).read(), VALUES)
    assert_array_equal(client.variable(name(), hotrow.Constant(2), shape=[2]).read(), [2, 2])

    taken = name()
    with pytest.raises(ZeroDivisionError):
        client.variable(taken, lambda shape, offset: 1 / 0, shape=(2,), dtype="float32")
    assert client.variable(taken, [2**40]).read() == 2**40


def test_built_in_partitioners_can_be_called():
    assert hotrow.MinSize(min_bytes=16, max_shards=9)((6, 2), np.float32) == [3, 1]
    assert hotrow.MaxSize(max_bytes=16)((6, 2), np.int64) == [6, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: w.assign([1.5, 2]), "variable 'w': values must be integers"),
        (lambda w: w.assign([2**31, 2]), "must fit in int32"),
        (lambda w: w.assign([[1, 2]]), r"must have shape \(2,\)"),
        (lambda w: w.gather([2]), "variable 'w'"),
        (lambda w: w.client.variable("v", [1.0], dtype=np.float64), "dtype must be one of"),
        (lambda w: w.client.variable("v", lambda shape: 0, shape=[1]), r"\(shape, offset\)"),
        (lambda w: w.client.variable("v", [1.0], partitioner=lambda s, d: 2), "for each axis"),
        (lambda w: w.client.variable("v", [1.0], partitioner=2), "partitioner must be"),
    ],
)
def test_a_wrong_call_says_why(embedded, call, message):
    w = embedded.variable("w", np.array([1, 2], np.int32))
    with pytest.raises(InvalidArgument, match=message):
        call(w)
    assert_array_equal(w.read(), [1, 2])
