import contextlib
import functools
import itertools
import os

import pytest

import hotrow

numbers = itertools.count()


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("on_each_device"):
        devices = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
        metafunc.parametrize("device", devices)


def pytest_runtest_setup(item):
    if (marker := item.get_closest_marker("gpu")) is None:
        return
    import torch

    needed = marker.kwargs.get("count", 1)
    if (found := torch.cuda.device_count() if torch.cuda.is_available() else 0) < needed:
        is_required = found == 0 and os.environ.get("HOTROW_REQUIRE_GPU")
        (pytest.fail if is_required else pytest.skip)(f"PyTorch has {found} of {needed} GPUs")


@pytest.fixture
def device():
    """That of the clients below. The marker on_each_device makes it a parameter."""
    return "cpu"


@pytest.fixture(scope="session")
def cluster_on(tmp_path_factory):
    with contextlib.ExitStack() as stack:

        @functools.cache
        def start(device):
            data_dir = tmp_path_factory.getbasetemp()
            return stack.enter_context(hotrow.local_cluster(3, device=device, data_dir=data_dir))

        yield start


@pytest.fixture
def cluster(cluster_on, device):
    return cluster_on(device)


@pytest.fixture
def embedded(device):
    with hotrow.connect(device=device) as client:
        yield client


@pytest.fixture(params=["embedded", "3 servers"])
def client(request, device):
    if request.param == "embedded":
        yield request.getfixturevalue("embedded")
    else:
        with request.getfixturevalue("cluster").connect() as connected:
            yield connected


@pytest.fixture
def name():
    """Gives names that no other test's tables have."""
    return lambda: f"table{next(numbers)}"
