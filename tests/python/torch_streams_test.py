"""Lookups on one CUDA stream, whose gradients are used on another."""

import contextlib
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from twins import assert_close, rows_of

import hotrow
from hotrow._tensors import BorrowedTensors
from hotrow.torch._contributions import Contribution, sum_by_key
from hotrow.torch._selection import Selection
from hotrow.torch._shares import GradientShare

# About 20 ms, for which the host runs ahead.
BUSY_CYCLES = 40_000_000


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize("clips", [False, True])
def test_a_lookup_on_a_side_stream_trains_its_own_ids(client, name, clips):
    steps, count = 6, 512
    options = {"mode": "sum", "initializer": hotrow.Zeros(), "device": "cuda"}
    bag = hotrow.torch.EmbeddingBag(client, name(), 4, **options)
    bag.table.reserve(100 * steps * count)  # Growth would make the host wait.
    optimizer = hotrow.torch.SparseOptimizer(bag, hotrow.SGD(lr=1))
    batches = torch.arange(steps * count, device="cuda").view(steps, count, 1)
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    for step, ids in enumerate(batches):
        with torch.cuda.stream(side):
            rows = bag(ids)
        main.wait_stream(side)
        rows.record_stream(main)
        (rows.sum() * (step + 1)).backward()
        del rows
        torch.cuda._sleep(BUSY_CYCLES)
        if clips:
            nn.utils.clip_grad_value_(bag.parameters(), steps)
        optimizer.step()
    expected = -torch.arange(1.0, steps + 1).repeat_interleave(count)
    assert_close(rows_of(bag, steps * count), expected[:, None].expand(-1, 4))


class OnGpu(torch.Tensor):
    """A tensor on the host that says that it is on a GPU, and notes its streams by its memory."""

    is_cuda = True
    recorded: set

    def record_stream(self, stream):
        self.recorded.add((self.data_ptr(), stream.cuda_stream))

    def __dlpack__(self, stream):
        return self.as_subclass(torch.Tensor).__dlpack__()


@pytest.fixture
def recorded(monkeypatch):
    """The calls to record_stream, while the current stream is number 7."""
    monkeypatch.setattr(OnGpu, "recorded", set(), raising=False)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=7))
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(hotrow._tensors, "_gpu_of", lambda t: 0 if type(t) is OnGpu else None)
    return OnGpu.recorded


def on_gpu(*tensors):
    return [each.as_subclass(OnGpu) for each in tensors]


def test_lent_tensors_are_kept_for_the_stream_of_the_call(recorded):
    keys, narrow, out = on_gpu(torch.arange(3), torch.arange(3).int(), torch.zeros(3))
    borrowed = BorrowedTensors("cuda:0")
    borrowed.input(keys, "int64", "keys")
    borrowed.input(narrow, "int64", "keys")
    borrowed.output(out, None, (3,), "float32", "out")
    assert recorded >= {(each.data_ptr(), 7) for each in (keys, narrow, out)}
    assert (borrowed.stream, borrowed.is_stream_ordered) == (7, True)

    elsewhere = BorrowedTensors("cuda:0", stream=8)
    elsewhere.input(keys, "int64", "keys")
    assert not elsewhere.is_stream_ordered


def test_gradients_that_pytorch_reads_are_kept_for_its_stream(embedded, recorded):
    tensors = on_gpu(torch.arange(2), torch.tensor([0, 2]), torch.ones(2), torch.ones(1, 4))
    *ids, rows = tensors
    features = hotrow.torch.Embedding(embedded, "t", 4)._gradient.alone
    selection = Selection(*ids, torch.tensor([[0, 2, 0, 1, 0]]))
    summed = sum_by_key(list(Contribution(features, selection, rows, 1).by_key(0)))
    assert recorded >= {(each.data_ptr(), 7) for each in tensors}

    GradientShare("t", 2, None, summed.keys, summed.rows, None).own()
    assert (summed.rows.data_ptr(), 7) in recorded


# Its record_stream does as that of PyTorch's backend:cudaMallocAsync, warnings and all.
ASYNC_ALLOCATOR = """
import warnings
from types import SimpleNamespace
import pytest, torch
from hotrow._tensors import keep_for_current_stream

def keep(record_stream):
    keep_for_current_stream(SimpleNamespace(is_cuda=True, device=0, record_stream=record_stream))

def fail(text):
    raise RuntimeError(text)

def warn(_):
    text = "Called record_stream on tensor whose original creation stream matches"
    warnings.warn(text + " the recorded stream.", stacklevel=2)

torch.cuda.current_stream = lambda _: None
keep(lambda _: fail("it != ptr_info.end() INTERNAL ASSERT FAILED. ptr not found in ptr_info"))
with pytest.raises(RuntimeError, match="illegal"):
    keep(lambda _: fail("CUDA error: an illegal memory access was encountered"))
keep(warn)
warnings.simplefilter("error")
keep(warn)
"""


def test_the_async_allocator_neither_refuses_foreign_memory_nor_warns():
    # pytest would drop the filter that importing hotrow sets.
    command = [sys.executable, "-c", ASYNC_ALLOCATOR]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    assert "record_stream" not in done.stderr
