"""A GPU-first embedding parameter server. `hotrow.torch` has the modules for PyTorch.

Options are keywords, durations are seconds and sizes are bytes. Every call releases the GIL.

Ctrl-C, or any signal whose handler raises, ends a wait on the main thread within about 20 ms, and
the client stays usable. What had been sent still goes ahead, so do not repeat a push blindly. A
handler that runs during a wait cannot itself call hotrow.

A forked child cannot use its parent's client, so a DataLoader's workers must do no lookups. If
connections were open at the fork it can make none of its own either, so start such a child with
"spawn". Clients, tables and the modules that hold them cannot be pickled or deep-copied.
"""

import importlib
from typing import TYPE_CHECKING

from hotrow import _libraries  # noqa: F401

# isort: split
from hotrow import _native
from hotrow._tensors import GpuArray
from hotrow.checkpoint import (
    Attachment,
    CheckpointContents,
    CheckpointInfo,
    ReadOptions,
    RestoreOptions,
    SaveOptions,
    SaveTicket,
)
from hotrow.client import (
    Client,
    ClientOptions,
    PushResult,
    StopSource,
    Ticket,
    Traffic,
    connect,
    repeat_until_accepted,
)
from hotrow.cluster import ClusterSpec, Task
from hotrow.coordinator import (
    Coordinator,
    CoordinatorOptions,
    Functions,
    Future,
    PerWorker,
    work_for,
)
from hotrow.errors import (
    Cancelled,
    DataLoss,
    DeviceError,
    Error,
    InternalError,
    InvalidArgument,
    IoError,
    OutOfMemory,
    Timeout,
    Unavailable,
)
from hotrow.initializers import (
    GLOROT_NORMAL,
    GLOROT_UNIFORM,
    HE_NORMAL,
    HE_UNIFORM,
    LECUN_NORMAL,
    LECUN_UNIFORM,
    Constant,
    Initializer,
    Normal,
    Ones,
    TruncatedNormal,
    Uniform,
    VarianceScaling,
    Zeros,
)
from hotrow.keys import keys_of
from hotrow.local import LocalCluster, local_cluster
from hotrow.optimizers import (
    FTRL,
    SGD,
    Adadelta,
    Adagrad,
    Adam,
    Adamax,
    NAdam,
    Optimizer,
    RMSprop,
    RowwiseAdagrad,
    Schedule,
    WeightDecay,
)
from hotrow.partitioners import FixedShards, MaxSize, MinSize, Partitioner
from hotrow.server import Server, ServerOptions
from hotrow.table import Bags, Gradient, Lookup, RowPolicy, Table, TableOccupancy, TableStats
from hotrow.variable import (
    Variable,
    VariableCopy,
    VariableGradient,
    VariableOptions,
    VariablePart,
    VariableStats,
)

__version__ = _native.version
__all__ = [
    "FTRL",
    "GLOROT_NORMAL",
    "GLOROT_UNIFORM",
    "HE_NORMAL",
    "HE_UNIFORM",
    "LECUN_NORMAL",
    "LECUN_UNIFORM",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "Adamax",
    "Attachment",
    "Bags",
    "Cancelled",
    "CheckpointContents",
    "CheckpointInfo",
    "Client",
    "ClientOptions",
    "ClusterSpec",
    "Constant",
    "Coordinator",
    "CoordinatorOptions",
    "DataLoss",
    "DeviceError",
    "Error",
    "FixedShards",
    "Functions",
    "Future",
    "GpuArray",
    "Gradient",
    "Initializer",
    "InternalError",
    "InvalidArgument",
    "IoError",
    "LocalCluster",
    "Lookup",
    "MaxSize",
    "MinSize",
    "NAdam",
    "Normal",
    "Ones",
    "Optimizer",
    "OutOfMemory",
    "Partitioner",
    "PerWorker",
    "PushResult",
    "RMSprop",
    "ReadOptions",
    "RestoreOptions",
    "RowPolicy",
    "RowwiseAdagrad",
    "SaveOptions",
    "SaveTicket",
    "Schedule",
    "Server",
    "ServerOptions",
    "StopSource",
    "Table",
    "TableOccupancy",
    "TableStats",
    "Task",
    "Ticket",
    "Timeout",
    "Traffic",
    "TruncatedNormal",
    "Unavailable",
    "Uniform",
    "Variable",
    "VariableCopy",
    "VariableGradient",
    "VariableOptions",
    "VariablePart",
    "VariableStats",
    "VarianceScaling",
    "WeightDecay",
    "Zeros",
    "connect",
    "keys_of",
    "local_cluster",
    "repeat_until_accepted",
    "work_for",
]

if TYPE_CHECKING:
    from hotrow import torch as torch
else:

    def __getattr__(name: str) -> object:
        # Only those who use it need PyTorch, or wait for it to load.
        if name == "torch":
            return importlib.import_module("hotrow.torch")
        raise AttributeError(f"module 'hotrow' has no attribute '{name}'")
