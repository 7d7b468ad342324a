"""Which copy of a shared library a process gets. None of this needs a GPU."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hotrow._build import CUDA_VERSION

with_cuda = pytest.mark.skipif(CUDA_VERSION is None, reason="this build has no GPU back end")


def without_simulator():
    """This process's environment, less any preloaded library and its folder."""
    environment = dict(os.environ)
    preloaded = {str(Path(each).parent) for each in environment.pop("LD_PRELOAD", "").split(":")}
    folders = environment.get("LD_LIBRARY_PATH", "").split(":")
    return environment | {"LD_LIBRARY_PATH": ":".join(f for f in folders if f not in preloaded)}


def copies_after(source, library="libcudart", **environment):
    """The files of that library that a new process has loaded, once it has run the source."""
    mapped = f"print(*(w for w in open('/proc/self/maps').read().split() if '/{library}.' in w))"
    done = subprocess.run(
        [sys.executable, "-c", f"{source}\n{mapped}"],
        env=without_simulator() | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return {Path(word) for word in done.stdout.split()}


def copy_runtime(folder):
    (loaded,) = copies_after("import hotrow")
    folder.mkdir(parents=True)
    return Path(shutil.copy(loaded, folder / f"libcudart.so.{CUDA_VERSION[0]}"))


@with_cuda
def test_pytorch_gets_its_own_runtime_whichever_is_imported_first():
    version = tuple(map(int, (pytest.importorskip("torch").version.cuda or "0.0").split(".")))
    if version[0] != CUDA_VERSION[0] or version < CUDA_VERSION:
        pytest.skip("PyTorch's runtime is not one that hotrow can use")
    (own,) = copies_after("import torch, hotrow")
    assert copies_after("import hotrow, torch") == {own}


@pytest.mark.parametrize("folder", ["nvidia/cuda_runtime/lib", "nvidia/cu13/lib", "torch/lib"])
@with_cuda
def test_a_packages_runtime_comes_before_the_toolkits(tmp_path, folder):
    packaged = copy_runtime(tmp_path / folder)
    source = f"import sys; sys.path.insert(0, '{tmp_path}'); import hotrow"
    assert copies_after(source) == {packaged}


@with_cuda
def test_a_runtime_that_is_older_than_the_toolkits_is_passed_over(tmp_path):
    packaged = copy_runtime(tmp_path / "nvidia/cuda_runtime/lib")
    source = f"""
import sys, types
sys.path.insert(0, '{tmp_path}')
built = types.SimpleNamespace(CUDA_VERSION=({CUDA_VERSION[0]}, 99), LIBSTDCXX_VERSION=(6,))
sys.modules['hotrow._build'] = built
import hotrow"""
    (loaded,) = copies_after(source)
    assert loaded != packaged


@with_cuda
def test_a_preloaded_runtime_stays_the_only_one(tmp_path):
    copy_runtime(tmp_path / "nvidia/cuda_runtime/lib")
    preloaded = copy_runtime(tmp_path / "simulator")
    source = f"import sys; sys.path.insert(0, '{tmp_path}'); import hotrow"
    assert copies_after(source, LD_PRELOAD=str(preloaded)) == {preloaded}


@pytest.mark.parametrize("library", ["libcrypto", "libssl"])
def test_python_keeps_its_own_openssl(library):
    orders = "import hotrow, ssl", "import ssl, hotrow"
    assert copies_after(orders[0], library) == copies_after(orders[1], library)


@pytest.mark.parametrize(("version", "is_taken"), [("6.0.999", True), ("6.0.9", False)])
def test_a_cxx_runtime_beside_python_is_taken_unless_it_is_older(tmp_path, version, is_taken):
    (loaded,) = copies_after("import hotrow", "libstdc++")
    (tmp_path / "lib").mkdir()
    beside = Path(shutil.copy(loaded, tmp_path / f"lib/libstdc++.so.{version}"))
    (tmp_path / "lib/libstdc++.so.6").symlink_to(beside)
    source = f"import sys; sys.base_prefix = '{tmp_path}'; import hotrow"
    assert (copies_after(source, "libstdc++") == {beside}) == is_taken
