"""Loads the libraries that the native module shares with other packages. Import it first.

A process uses the first copy of a library that it loads. The native module would load those that it
was built with, and a package that needs a newer one, as PyTorch may of the CUDA runtime, would then
fail to import. So where Python's own copy is new enough for hotrow too, that one is loaded first.
"""

import contextlib
import ctypes
import importlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from hotrow._build import CUDA_VERSION, LIBSTDCXX_VERSION

# Where NVIDIA's wheels and PyTorch's own put libraries, below a folder of sys.path.
_PACKAGE_FOLDERS = ("nvidia/*/lib", "torch/lib")


def _load_cxx_runtime(least: tuple[int, ...]) -> None:
    """Loads the libstdc++ that conda keeps beside Python, unless its name gives a lower version."""
    path = Path(sys.base_prefix, "lib/libstdc++.so.6").resolve()
    version = tuple(int(part) for part in path.name.split(".") if part.isdecimal())
    if version >= least and _open("libstdc++.so.6", os.RTLD_NOLOAD) is None:
        _open(str(path), os.RTLD_LOCAL)


def _load_cuda_runtime(least: tuple[int, int]) -> None:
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
    yield from Path(sys.base_prefix).glob(f"lib/{name}")  # where conda puts it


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


# These load Python's own OpenSSL and zlib, where it was built with them.
for _module in ("ssl", "zlib"):
    with contextlib.suppress(ImportError):
        importlib.import_module(_module)
_load_cxx_runtime(LIBSTDCXX_VERSION)
if CUDA_VERSION is not None:
    _load_cuda_runtime(CUDA_VERSION)
