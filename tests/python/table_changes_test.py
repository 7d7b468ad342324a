import numpy as np
import pytest

import hotrow
from hotrow import InvalidArgument


def test_a_table_is_renamed_widened_and_dropped(client, name):
    old, new = name(), name()
    table = client.table(old, 2, initializer=hotrow.Ones())
    stale = client.open_table(old)
    table.assign([1], [[5, 6]])
    table.rename(new)
    table.resize(3)
    assert (table.name, table.dim, table.read([1]).tolist()) == (new, 3, [[5, 6, 1]])
    assert new in client.tables()
    assert old not in client.tables()
    with pytest.raises(InvalidArgument, match=old):
        stale.read([1])

    table.drop()
    assert new not in client.tables()
    assert len(client.table(new, 8)) == 0


def test_the_optimizer_and_the_policy_change_and_the_rows_stay(client, name):
    table = client.table(name(), 1, optimizer=hotrow.SGD(lr=1))
    table.assign([1], [[1 + 2**-12]])
    table.set_policy(hotrow.RowPolicy(precision="float16"))
    assert table.read([1]).tolist() == [[1]]
    table.set_optimizer(hotrow.Adagrad(lr=0.5, initial_accumulator_value=0, eps=1e-30))
    client.push({table: ([1], [[4]])})
    assert table.pull([1]).tolist() == [[0.5]]
    with pytest.raises(InvalidArgument, match="optimizer must be one of hotrow's"):
        table.set_optimizer(None)
    with pytest.raises(InvalidArgument, match="a name must be a string"):
        table.rename(3)


@pytest.mark.parametrize(("tables", "expected"), [("a", [1, 2, 2]), ([], [2, 2, 1])])
def test_a_restore_takes_chosen_tables_or_only_variables(embedded, tmp_path, tables, expected):
    a, b = embedded.table("a", 1), embedded.table("b", 1)
    variable = embedded.variable("v", np.float32([0]))
    for value in (1, 2):
        a.assign([0], [[value]])
        b.assign([0], [[value]])
        variable.assign([value])
        if value == 1:
            embedded.save(tmp_path)
    assert embedded.read_checkpoint(tmp_path).tables == {"a": 1, "b": 1}
    embedded.restore(tmp_path, tables=tables)
    assert [each.item() for each in (a.read(0), b.read(0), variable.read())] == expected
