import itertools

import pytest

import hotrow

numbers = itertools.count()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with hotrow.local_cluster(3, device="cpu", data_dir=tmp_path_factory.getbasetemp()) as started:
        yield started


@pytest.fixture
def embedded():
    with hotrow.connect(device="cpu") as client:
        yield client


@pytest.fixture(params=["embedded", "3 servers"])
def client(request):
    if request.param == "embedded":
        yield request.getfixturevalue("embedded")
    else:
        with request.getfixturevalue("cluster").connect() as connected:
            yield connected


@pytest.fixture
def name():
    """Gives names that no other test's tables have."""
    return lambda: f"table{next(numbers)}"
