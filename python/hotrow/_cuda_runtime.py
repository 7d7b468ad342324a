"""Chooses the process's CUDA runtime. Import it before the native module, which links to one.

A process uses the first libcudart of each major version that it loads. The native module would load
the toolkit's, and PyTorch fails to import on a runtime that is older than its own. So where
Python's packages bring a runtime that is new enough for hotrow too, that one is loaded first.
"""

import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from hotrow._build import CUDA_VERSION

# Where NVIDIA's wheels and PyTorch's own put libraries, below a folder of sys.path.
_PACKAGE_FOLDERS = ("nvidia/*/lib", "torch/lib")


def load(least: tuple[int, int]) -> None:
    """Loads the packages' runtime of that major version, unless its minor version is lower."""
    name = f"libcudart.so.{least[0]}"
    if _open(name, os.RTLD_NOLOAD) is not None:
        return  # PyTorch has come first, or a simulator is preloaded.
    for path in _copies_of(name):
        if (runtime := _open(str(path), os.RTLD_LOCAL)) is None:
            continue
        if _version_of(runtime) >= least:
            return
        ctypes.CDLL(None).dlclose(ctypes.c_void_p(runtime._handle))


def _copies_of(name: str) -> Iterator[Path]:
    for root in sys.path:
        for folder in _PACKAGE_FOLDERS:
            yield from Path(root).absolute().glob(f"{folder}/{name}")
    yield from Path(sys.prefix).glob(f"lib/{name}")  # where conda puts it


def _open(library: str, mode: int) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(library, mode)
    except OSError:
        return None


def _version_of(runtime: ctypes.CDLL) -> tuple[int, int]:
    """From CUDA 12 on this call needs no driver, and starts nothing."""
    number = ctypes.c_int()
    runtime.cudaRuntimeGetVersion(ctypes.byref(number))
    return number.value // 1000, number.value % 1000 // 10


if CUDA_VERSION is not None:
    load(CUDA_VERSION)
