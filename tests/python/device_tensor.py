"""A small library of GPU tensors, on the CUDA runtime alone, that speaks DLPack."""

import ctypes
from ctypes import byref, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p
from pathlib import Path

import numpy as np

CUDA = 2  # among DLPack's devices
KINDS = "iuf"  # by DLPack's codes
NON_BLOCKING = 1
ANY_DIRECTION = 4


def cuda(function, *arguments):
    # hotrow has loaded the runtime.
    path = next(w for w in Path("/proc/self/maps").read_text().split() if "libcudart.so" in w)
    assert getattr(ctypes.CDLL(path), function)(*arguments) == 0, function


class Stream:
    def __init__(self):
        self.handle = c_void_p()
        cuda("cudaStreamCreateWithFlags", byref(self.handle), NON_BLOCKING)
        self.cuda_stream = self.handle.value


class ManagedTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("byte_offset", c_uint64),
        ("context", c_void_p),
        ("deleter", c_void_p),
    )


def python_function(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


NAME = b"dltensor"
new_capsule = python_function(
    "PyCapsule_New", ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p
)
open_capsule = python_function("PyCapsule_GetPointer", c_void_p, ctypes.py_object, ctypes.c_char_p)


def copy(to, source, size, stream):
    cuda("cudaMemcpyAsync", c_void_p(to), c_void_p(source), c_size_t(size), ANY_DIRECTION, stream)


def allocate(size):
    address = c_void_p()
    cuda("cudaMalloc", byref(address), c_size_t(max(size, 1)))
    return address.value


class DeviceTensor:
    """`view` of a copy of `array`, which is still on its way there on `stream`. Never freed."""

    def __init__(self, array, stream, view=lambda whole: whole):
        self.whole = np.array(array)
        self.part = view(self.whole)
        self.stream = stream
        self.consumers = []
        self.described = []
        staged, self.address = allocate(self.whole.nbytes), allocate(self.whole.nbytes)
        copy(staged, self.whole.ctypes.data, self.whole.nbytes, stream.handle)
        cuda("cudaStreamSynchronize", stream.handle)
        copy(self.address, staged, self.whole.nbytes, stream.handle)

    def __dlpack_device__(self):
        return CUDA, 0

    def __dlpack__(self, stream):
        self.consumers.append(stream)
        if stream != self.stream.cuda_stream:
            event = c_void_p()
            cuda("cudaEventCreate", byref(event))
            cuda("cudaEventRecord", event, self.stream.handle)
            cuda("cudaStreamWaitEvent", c_void_p(stream), event, 0)
        part, lengths = self.part, c_int64 * self.part.ndim
        self.described.append(
            ManagedTensor(
                self.address,
                *self.__dlpack_device__(),
                part.ndim,
                KINDS.index(part.dtype.kind),
                8 * part.itemsize,
                1,
                lengths(*part.shape),
                lengths(*(stride // part.itemsize for stride in part.strides)),
                part.ctypes.data - self.whole.ctypes.data,
            )
        )
        return new_capsule(ctypes.addressof(self.described[-1]), NAME, None)

    def download(self):
        """The whole array, once its own stream has got this far."""
        return download(self.address, self.whole, self.stream)


def download(address, like, stream):
    array = np.empty_like(like)
    copy(array.ctypes.data, address, array.nbytes, stream.handle)
    cuda("cudaStreamSynchronize", stream.handle)
    return array


def from_dlpack(tensor):
    """A NumPy copy of another library's packed floats, read on a stream of its own."""
    stream = Stream()
    capsule = tensor.__dlpack__(stream=stream.cuda_stream)
    found = ManagedTensor.from_address(open_capsule(capsule, NAME))
    assert (found.device_type, KINDS[found.code], found.bits) == (CUDA, "f", 32)
    like = np.empty(found.shape[: found.ndim], np.float32)
    return download(found.data + found.byte_offset, like, stream)
