"""What scripts/try-installs runs with each installed copy of the package."""

import importlib.metadata
import importlib.util
import sys
from pathlib import Path

import hotrow

package = Path(hotrow.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
assert hotrow.__version__ == importlib.metadata.version("hotrow")
assert importlib.util.find_spec("torch") is None

with hotrow.local_cluster(servers=2) as cluster:
    client = cluster.connect()
    table = client.table("t", dim=1, optimizer=hotrow.SGD(lr=1), initializer=hotrow.Zeros())
    client.push({table: ([1, 1], [[2], [3]])})
    assert table.pull([1]) == -5
