"""Lends the caller's tensors to the library: in place if they fit, and converted if they do not."""

import numbers
import sys
import warnings
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hotrow import _native
from hotrow.errors import InvalidArgument

# DLPack's numbers: for CUDA's device and managed memory, and for its default stream.
_GPU_MEMORY = (2, 13)
_DEFAULT_STREAM = 1

# Under PyTorch's backend:cudaMallocAsync, record_stream complains of two harmless cases that the
# default allocator ignores: memory that is not the allocator's, and the stream that made a tensor.
_FOREIGN_MEMORY = "ptr not found in ptr_info"
_SAME_STREAM = "Called record_stream on tensor whose original creation stream"
warnings.filterwarnings("ignore", _SAME_STREAM, UserWarning, __name__)


class SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...


TensorLike = ArrayLike | SupportsDLPack
# A cudaStream_t as a number, or the stream object of PyTorch, CuPy or cuda.core.
Stream = object


@dataclass(frozen=True, eq=False)
class GpuArray:
    """A result in GPU memory, which any library's `from_dlpack` takes without a copy."""

    _array: Any
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()


class BorrowedTensors:
    """The tensors of one call, and the stream that orders those on a GPU.

    Each method takes `what`, which names the tensor in errors.
    """

    def __init__(self, client_device: str, stream: Stream = None) -> None:
        self._client_device = client_device
        self._stream = None if stream is None else _handle_of(stream)
        self._has_chosen_stream = stream is not None
        self._tensors: list[_native.Tensor] = []
        # False once some memory could be read or reused by a stream other than the call's.
        self.is_stream_ordered = True

    @property
    def stream(self) -> int:
        return self._stream or 0

    def input(self, value: Any, dtype: str, what: str, *, strided: bool = False) -> _native.Tensor:
        """Converts only if it must. With `strided`, columns of a wider matrix stay in place too."""
        if _is_torch(value) and value.is_cuda:
            _check_kind(str(value.dtype).removeprefix("torch."), dtype, what, value.numel())
            keep_for_current_stream(value)  # on which a conversion would read it
            value = value.detach().to(getattr(sys.modules["torch"], dtype))
            if not _fits(self._borrow(value, what), dtype, strided):
                value = value.contiguous()
        if _gpu_of(value) is not None:
            tensor = self._borrow(value, what)
            if _fits(tensor, dtype, strided):
                return tensor
            value = self._download(tensor, dtype, what)
        array = _converted(value, dtype, what)
        tensor = self._borrow(array, what)
        return tensor if _fits(tensor, dtype, strided) else self._borrow(array.copy(), what)

    def host_input(self, value: Any, dtype: str | None, what: str) -> _native.Tensor:
        """Borrows on the host. The default dtype is the nearest one that a variable can have."""
        if _is_torch(value):
            value = value.detach().cpu()
        elif _gpu_of(value) is not None:
            value = self._download(self._borrow(value, what), dtype or "float32", what)
        return self.input(value, dtype or _nearest_dtype(_as_array(value, what)), what)

    def output(
        self,
        out: Any,
        like: Any,
        shape: tuple[int, ...],
        dtype: str,
        what: str,
        *,
        strided: bool = False,
    ) -> tuple[Any, _native.Tensor]:
        """Borrows `out`, or if that is None a new tensor of the library and device of `like`."""
        if out is None:
            out = self._empty(like, shape, dtype)
        elif not hasattr(out, "__dlpack__"):
            raise InvalidArgument(f"{what} must be an array or tensor, not {type(out).__name__}")
        elif getattr(out, "requires_grad", False):
            raise InvalidArgument(f"{what} must not require a gradient")
        tensor = self._borrow(out, what, is_writable=True)
        require_shape(tensor, shape, what)
        if tensor.dtype != dtype:
            raise InvalidArgument(f"{what} must be {dtype}, not {tensor.dtype}")
        if not _fits(tensor, dtype, strided):
            raise InvalidArgument(f"{what} must be contiguous, but has strides {tensor.strides}")
        return out, tensor

    def _empty(self, like: Any, shape: tuple[int, ...], dtype: str) -> Any:
        if _is_torch(like):
            return like.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype))
        if (gpu := _gpu_of(like)) is None:
            return np.empty(shape, dtype)
        self.is_stream_ordered = False
        return GpuArray(_native.empty_on_gpu(gpu, shape, dtype), shape, np.dtype(dtype))

    def _borrow(self, value: Any, what: str, *, is_writable: bool = False) -> _native.Tensor:
        if (gpu := _gpu_of(value)) is not None:
            if self._client_device != f"cuda:{gpu}":
                raise InvalidArgument(
                    f"{what}: found on cuda:{gpu}, but the client is on {self._client_device}"
                )
            value = self._export(value, gpu)
        elif not isinstance(value, np.ndarray):
            value = value.numpy() if _is_torch(value) else _as_array(value, what)
        self._tensors.append(_native.Tensor(value, is_writable))
        return self._tensors[-1]

    def _export(self, value: Any, gpu: int) -> Any:
        """Returns a DLPack capsule, whose library has ordered its work before the call's stream."""
        current = _current_stream(value, gpu)
        if self._stream is None:
            self._stream = current or 0
        if current != self._stream and not (current is None and self._has_chosen_stream):
            self.is_stream_ordered = False
        if not _is_torch(value):
            return value.__dlpack__(stream=self._stream or _DEFAULT_STREAM)
        # A call on a stream other than the current one waits for the device, so it needs no more.
        keep_for_current_stream(value)
        with sys.modules["torch"].cuda.device(gpu):
            return value.__dlpack__(stream=self._stream or _DEFAULT_STREAM)

    def _download(self, tensor: _native.Tensor, wanted: str, what: str) -> NDArray[Any]:
        _check_kind(tensor.dtype, wanted, what, 1)
        if not hasattr(np, tensor.dtype):
            raise InvalidArgument(f"{what}: convert {tensor.dtype} to {wanted} first")
        dtype = np.dtype(tensor.dtype)
        memory, offset = tensor.download(self.stream)
        strides = [stride * dtype.itemsize for stride in tensor.strides] if memory else None
        return np.ndarray(tensor.shape, dtype, memory, offset, strides)


def keep_for_current_stream(tensor: Any) -> None:
    """Keeps a PyTorch tensor's memory from reuse until the current stream has finished with it.

    PyTorch otherwise hands a dropped tensor's memory straight back to the stream that made it.
    PyTorch has no way to ask which stream that was, or whether the memory is its own.
    """
    if not tensor.is_cuda:
        return
    try:
        tensor.record_stream(sys.modules["torch"].cuda.current_stream(tensor.device))
    except (RuntimeError, UserWarning) as error:  # A later filter may make the warning an error.
        if _FOREIGN_MEMORY not in str(error) and _SAME_STREAM not in str(error):
            raise


def placed_like(given: Any, array: NDArray[Any]) -> Any:
    """Returns the array as a tensor on the device of `given`, if that is one of PyTorch's."""
    return sys.modules["torch"].as_tensor(array, device=given.device) if _is_torch(given) else array


def require_shape(tensor: _native.Tensor, shape: tuple[int, ...], what: str) -> None:
    if tuple(tensor.shape) != shape:
        raise InvalidArgument(f"{what} must have shape {shape}, not {tuple(tensor.shape)}")


def _is_a(value: Any, library: str, kind: str) -> bool:
    """It imports nothing: a library that is not loaded has made no tensor."""
    return isinstance(value, getattr(sys.modules.get(library), kind, ()))


def _is_torch(value: Any) -> bool:
    return _is_a(value, "torch", "Tensor")


def _gpu_of(value: Any) -> int | None:
    if _is_torch(value):
        return int(value.device.index) if value.is_cuda else None
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return None
    kind, number = value.__dlpack_device__()
    return int(number) if kind in _GPU_MEMORY else None


def _handle_of(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or not 0 <= handle < 2**64:
        raise InvalidArgument(f"a stream must be a CUDA stream or its handle, not {stream!r}")
    return handle


def _current_stream(value: Any, gpu: int) -> int | None:
    """Returns the current stream of the value's library, or None if the library has none."""
    if _is_torch(value):
        return _handle_of(sys.modules["torch"].cuda.current_stream(gpu))
    if _is_a(value, "cupy", "ndarray"):
        with value.device:
            return _handle_of(sys.modules["cupy"].cuda.get_current_stream())
    return None


def _fits(tensor: _native.Tensor, dtype: str, strided: bool) -> bool:
    has_dtype = tensor.dtype == dtype or (tensor.dtype, dtype) == ("uint64", "int64")
    return has_dtype and (tensor.has_packed_rows if strided else tensor.is_packed)


def _check_kind(found: str, wanted: str, what: str, size: int) -> None:
    is_integer = found.startswith(("int", "uint"))
    if wanted != "float32" and not is_integer and size != 0:
        raise InvalidArgument(f"{what} must be integers, not {found}")
    if not is_integer and "float" not in found and size != 0:
        raise InvalidArgument(f"{what} must be real numbers, not {found}")


def _nearest_dtype(array: NDArray[Any]) -> str:
    if array.dtype.kind not in "iu":
        return "float32"
    return "int32" if np.can_cast(array.dtype, np.int32) else "int64"


def _as_array(value: Any, what: str) -> NDArray[Any]:
    try:
        if _is_torch(value):
            is_narrow = value.is_floating_point() and value.element_size() < 4
            return np.asarray((value.float() if is_narrow else value).numpy(force=True))
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
            return np.from_dlpack(value)
        return np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidArgument(f"{what}: cannot be read as an array: {error}") from error


def _exact_integers(values: Any, what: str) -> NDArray[np.int64] | None:
    """Converts a list that NumPy would turn into floats, as no one type holds both -1 and 2**63."""
    array = np.array(values, dtype=object)
    if not all(isinstance(each, numbers.Integral) for each in array.flat):
        return None
    if not all(-(2**63) <= int(each) < 2**64 for each in array.flat):
        raise InvalidArgument(f"{what} must fit in 64 bits")
    wrapped = np.array([int(each) % 2**64 for each in array.flat], np.uint64)
    return wrapped.view(np.int64).reshape(array.shape)


def _converted(value: Any, dtype: str, what: str) -> NDArray[Any]:
    array = _as_array(value, what)
    if array.dtype == dtype and array.flags.aligned:
        return array
    is_plain = isinstance(value, list | tuple | range | int) or array.dtype == object
    if dtype == "int64" and array.dtype.kind in "fO" and is_plain:
        exact = _exact_integers(value, what)
        array = array if exact is None else exact
    _check_kind(array.dtype.name, dtype, what, array.size)
    if array.dtype == np.uint64 and dtype == "int64" and array.flags.aligned:
        return array.view(np.int64)
    converted = array.astype(dtype)
    if dtype == "int32" and not np.array_equal(converted, array):
        raise InvalidArgument(f"{what} must fit in int32")
    return converted
