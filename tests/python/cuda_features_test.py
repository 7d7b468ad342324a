"""The library's calls for a module's features, on device memory, against plain calls on the CPU.

The simulator cannot run PyTorch's kernels, so these give the calls what hotrow.torch would.
"""

import ctypes
import json
import os
import subprocess
import sys
from ctypes import byref, c_void_p

import numpy as np
import pytest
from cuda_test import gpu  # noqa: F401
from device_tensor import DeviceTensor, Stream, copy, cuda
from numpy.testing import assert_array_equal

import hotrow

SAMPLES, DIM = 8, 4
OFFSETS = np.array([0, 0, 1, 4, 6, 7, 9, 12, 16])
KEYS = OFFSETS[-1]
FLOAT16 = 1


class Step:
    """Pulls features as a KeyedJaggedTensor holds them, and pushes their float16 rows back."""

    def __init__(self, client, count):
        self.client, self.stream = client, Stream()
        self.tables = [
            client.table(f"{count}/{n}", DIM, optimizer=hotrow.Adagrad()) for n in range(count)
        ]
        listed = [(table._native, "mean", n) for n, table in enumerate(self.tables)]
        self.features = hotrow._native.list_features(listed)
        self.mask = (2**count - 1).to_bytes(4, "little")
        self.places = np.array(
            [[n * KEYS, KEYS, n * SAMPLES, SAMPLES, n * KEYS] for n in range(count)]
        )
        offsets = np.append([OFFSETS[:-1] + n * KEYS for n in range(count)], count * KEYS)
        self.keys = DeviceTensor(np.zeros(count * KEYS, np.int64), self.stream)
        self.offsets = DeviceTensor(offsets, self.stream)
        self.rows = DeviceTensor(np.zeros((SAMPLES, count * DIM), np.float16), self.stream)

    def set_keys(self, number):
        keys = np.random.default_rng(number).integers(500 * number + 9, size=self.keys.whole.size)
        copy(self.keys.address, keys.ctypes.data, keys.nbytes, self.stream.handle)
        cuda("cudaStreamSynchronize", self.stream.handle)
        return keys.reshape(-1, KEYS)

    def run(self):
        keys, offsets, rows = (
            (t.address, t.whole.size) for t in (self.keys, self.offsets, self.rows)
        )
        selection = keys, offsets, (0, 0), (self.places.ctypes.data, len(self.places))
        operands = self.features, selection, (rows, len(self.tables) * DIM, FLOAT16), self.mask
        self.client._native.pull_features(*operands, self.stream.cuda_stream)
        self.client._native.start_features_push([(*operands, 0.1)], self.stream.cuda_stream).wait()

    def prepare_replay(self):
        calls = [(self.features, (self.places.ctypes.data, len(self.places)))]
        return self.client._native.prepare_replay(calls, self.stream.cuda_stream)

    def captured(self):
        graph, executable = c_void_p(), c_void_p()
        cuda("cudaStreamBeginCapture", self.stream.handle, 0)
        self.run()
        cuda("cudaStreamEndCapture", self.stream.handle, byref(graph))
        cuda("cudaGraphInstantiate", byref(executable), graph, ctypes.c_ulonglong(0))
        return lambda: cuda("cudaGraphLaunch", executable, self.stream.handle)


@pytest.mark.parametrize("way", ["embedded", "2 servers", "graph"])
def test_features_train_as_on_the_cpu(embedded, way):
    with hotrow.local_cluster(2, device="cuda") as cluster:
        client = cluster.connect() if way == "2 servers" else hotrow.connect(device="cuda")
        step, bags = Step(client, 3), hotrow.Bags(OFFSETS, "mean")
        twins = [
            embedded.table(each.name, DIM, optimizer=hotrow.Adagrad(0.1)) for each in step.tables
        ]
        run = step.run
        for number in range(5):
            keys = step.set_keys(number)
            if way == "graph" and number != 0:
                assert step.prepare_replay()
                run = step.captured() if number == 1 else run
            run()
            rows = [
                t.pull(own, bags).astype(np.float16) for t, own in zip(twins, keys, strict=True)
            ]
            embedded.push({t: (*own, bags) for t, *own in zip(twins, keys, rows, strict=True)})
            assert_array_equal(step.rows.download(), np.hstack(rows))
        assert [each.digest() for each in step.tables] == [each.digest() for each in twins]
        client.close()


def mark_steps():
    """Names the simulator's region after the number of features, for one steady step of each."""
    mark = ctypes.CDLL(None).gpusim_mark
    with hotrow.connect(device="cuda") as client:
        for count in (1, 26):
            step = Step(client, count)
            for region in (b"", b"", str(count).encode()):
                client.synchronize()
                mark(region)
                step.run()
                mark(b"")


def test_1_feature_and_26_take_the_same_launches_and_no_wait(tmp_path):
    if not hasattr(ctypes.CDLL(None), "gpusim_mark"):
        pytest.skip("only the simulator counts launches")
    environment = os.environ | {"GPUSIM_STATS": str(stats := tmp_path / "stats")}
    subprocess.run([sys.executable, __file__], env=environment, check=True, timeout=300)
    events = [json.loads(line) for line in stats.read_text().splitlines()]
    one, many = ([e["event"] for e in events if e["region"] == count] for count in ("1", "26"))
    assert one == many and "kernel" in one and "sync" not in one


if __name__ == "__main__":
    mark_steps()
