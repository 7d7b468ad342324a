"""Which CUDA runtime a process gets. None of this needs a GPU."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hotrow._build import CUDA_VERSION

pytestmark = pytest.mark.skipif(CUDA_VERSION is None, reason="this build has no GPU back end")

MAPPED = (
    "print(*{word for word in open('/proc/self/maps').read().split() if '/libcudart.' in word})"
)


def runtimes_after(source, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    done = subprocess.run(
        [sys.executable, "-c", f"{source}\n{MAPPED}"],
        env=inherited | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return {Path(word) for word in done.stdout.split()}


def copy_runtime(folder):
    (loaded,) = runtimes_after("import hotrow")
    folder.mkdir(parents=True)
    return Path(shutil.copy(loaded, folder / f"libcudart.so.{CUDA_VERSION[0]}"))


def test_pytorch_gets_its_own_runtime_whichever_is_imported_first():
    version = tuple(map(int, (pytest.importorskip("torch").version.cuda or "0.0").split(".")))
    if version[0] != CUDA_VERSION[0] or version < CUDA_VERSION:
        pytest.skip("PyTorch's runtime is not one that hotrow can use")
    (own,) = runtimes_after("import torch, hotrow")
    assert runtimes_after("import hotrow, torch") == {own}


@pytest.mark.parametrize("folder", ["nvidia/cuda_runtime/lib", "nvidia/cu13/lib", "torch/lib"])
def test_a_packages_runtime_comes_before_the_toolkits(tmp_path, folder):
    packaged = copy_runtime(tmp_path / folder)
    source = f"import sys; sys.path.insert(0, '{tmp_path}'); import hotrow"
    assert runtimes_after(source) == {packaged}


def test_a_runtime_that_is_older_than_the_toolkits_is_passed_over(tmp_path):
    packaged = copy_runtime(tmp_path / "nvidia/cuda_runtime/lib")
    source = f"""
import sys, types
sys.path.insert(0, '{tmp_path}')
sys.modules['hotrow._build'] = types.SimpleNamespace(CUDA_VERSION=({CUDA_VERSION[0]}, 99))
import hotrow"""
    (loaded,) = runtimes_after(source)
    assert loaded != packaged


def test_a_preloaded_runtime_stays_the_only_one(tmp_path):
    copy_runtime(tmp_path / "nvidia/cuda_runtime/lib")
    preloaded = copy_runtime(tmp_path / "simulator")
    source = f"import sys; sys.path.insert(0, '{tmp_path}'); import hotrow"
    assert runtimes_after(source, LD_PRELOAD=str(preloaded)) == {preloaded}
