"""A worker's connection to the shards."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypedDict, TypeVar, overload

from hotrow import _arguments, _native
from hotrow._arguments import StrPath
from hotrow._half_loaded import HalfLoaded
from hotrow._operands import Gradients, Lookups, borrow_gradients, borrow_lookups
from hotrow._tensors import BorrowedTensors, Stream
from hotrow.checkpoint import (
    Attachment,
    CheckpointContents,
    CheckpointInfo,
    ReadOptions,
    RestoreOptions,
    SaveOptions,
    SaveTicket,
)
from hotrow.errors import Cancelled, Error, InvalidArgument, Timeout
from hotrow.initializers import Initializer, Uniform
from hotrow.optimizers import SGD, Optimizer, Schedule
from hotrow.server import Server
from hotrow.table import Lookup, RowPolicy, Table
from hotrow.variable import InitialValue, Variable, VariableCopy, VariableOptions, declare_variable

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_Result = TypeVar("_Result")

# This is in seconds, and equals the default of the C++ ClientOptions.
DEFAULT_TIMEOUT = 60.0

# A StopSource has request_stop() and stop_requested().
StopSource = _native.StopSource


class ClientOptions(TypedDict, total=False):
    """The keywords of connect. docs/servers.md explains the update rules and their options."""

    # "auto", "cpu", "cuda" or "cuda:N". Without a number, $LOCAL_RANK picks the GPU.
    device: str
    threads: int
    # These limit a shard that this call makes, in bytes, as in ServerOptions.
    memory: int
    host_memory: int
    # A read-only client attaches to servers beside any job, or none, and can change nothing.
    read_only: bool
    rank: int
    world_size: int
    generation: int  # Only a framework whose workers come and go sets this.
    updates: Literal["sync", "async", "quorum"]
    reduction: Literal["mean", "sum"]
    sharding: Literal["hash", "modulo"]
    grads_to_wait: int
    version_tolerance: int
    staleness_modulation: bool
    placement: Literal["round_robin", "name_hash"]
    payload: Literal["float32", "float16", "bfloat16"]
    # The most seconds that any one wait may take for a server or a worker that has gone silent.
    timeout: float
    # The longest wait for a worker that is alive but busy. By default it is 30 times the timeout.
    busy_timeout: float
    token: str
    # One of the servers that runs in this process, to be reached without a socket.
    local_server: Server | None
    # Once a stop is requested, waits raise Cancelled, and the client becomes unusable.
    cancel: StopSource | None


@dataclass(frozen=True)
class PushResult:
    # False if every shard refused it as stale, which only a quorum does.
    accepted: bool
    version: int
    refusing_shards: int


@dataclass(frozen=True)
class Traffic:
    """Bytes of keys and values in a client's messages."""

    sent: int
    received: int


@dataclass
class Changes:
    """Counts a client's calls after which rows that it has fetched may be out of date."""

    pushes: int = 0
    others: int = 0

    def now(self) -> Changes:
        return Changes(self.pushes, self.others)


class Ticket(_arguments.Handle, Generic[_Result]):
    """An operation in flight. Leave its tensors alone until wait() has returned."""

    def __init__(
        self, client: Client, borrowed: BorrowedTensors, finish: Callable[[], _Result]
    ) -> None:
        self._client = client
        self._borrowed = borrowed
        self._finish = finish
        self._lock = threading.Lock()
        self._outcome: tuple[_Result] | Error | None = None
        self._protect_tensors()  # The ticket may be dropped.

    def wait(self) -> _Result:
        """Returns when host results are ready, and GPU results are ordered on the call's stream."""
        with self._lock:
            if self._outcome is None:
                self._outcome = Cancelled("an earlier wait for this ticket was interrupted")
                try:
                    result = self._finish()
                    self._protect_tensors()
                    self._outcome = (result,)
                except Error as error:
                    self._outcome = error
        if isinstance(self._outcome, Error):
            raise self._outcome
        return self._outcome[0]

    def _protect_tensors(self) -> None:
        if not self._borrowed.is_stream_ordered:
            self._client.synchronize()


class Client(_arguments.Handle):
    """A worker's connection, made by connect. Threads may share it, but a forked child cannot.

    Contiguous int64 or uint64 keys and float32 values are used in place, on the host or the
    client's GPU. Other integers, floats and strides are converted, which for another library than
    PyTorch goes through the host. Results go into `out=`, or into a new tensor like the keys:
    PyTorch's for PyTorch's, a GpuArray for others on a GPU, and otherwise NumPy's.

    Work on a GPU is ordered on `stream=`, by default the current stream of PyTorch or CuPy. A call
    waits for the device if it returns a GpuArray, if the stream is not its tensors' current one, or
    if it gets another library's tensors and no stream. You may drop a PyTorch tensor once a call
    has returned, unless PyTorch has only borrowed its memory, as from torch.from_dlpack.

    A client leaves its job at close(), at the end of a `with` block, when it is collected, and when
    Python exits. After an exception, or with an exit status other than 0, it counts as failed.
    """

    def __init__(
        self, servers: str | Sequence[str] | None = None, **given: Unpack[ClientOptions]
    ) -> None:
        options = _arguments.filled(ClientOptions, given)
        options["servers"] = servers.split(",") if isinstance(servers, str) else servers
        options["device"] = own_device(given.get("device", "auto"))
        server = given.get("local_server")
        local = None if server is None else server._native
        self._native = _native.connect(options, local, given.get("cancel"))
        self._closer = _Closer(self._native, server)
        weakref.finalize(self, self._closer.finalize)
        self._half_loaded = HalfLoaded()
        self._has_restored = False
        self._changes = Changes()
        # The tables whose state is that of one of this client's PyTorch optimizers.
        self._stepped_tables: set[str] = set()
        # The optimizer that this client's PyTorch modules have declared for each table.
        self._declared_optimizers: dict[str, Optimizer] = {}
        # The policy that this client last declared or set for each table, through any handle.
        self._declared_policies: dict[str, RowPolicy] = {}

        # "cpu" or "cuda:N".
        self.device = self._native.device()
        # "embedded", or what carries its messages: "socket", say.
        self.transport = self._native.transport()
        # Where the shard in this process serves its metrics, if there is one that does.
        self.metrics_address = None if server is None else server.metrics_address
        self.read_only = bool(given.get("read_only"))
        self.rank = self._native.rank()
        self.world_size = self._native.world_size()
        self.updates = given.get("updates") or "sync"
        self.reduction = given.get("reduction") or "mean"
        self.timeout = given.get("timeout") or DEFAULT_TIMEOUT

    def __repr__(self) -> str:
        return f"<hotrow.Client {self.rank}/{self.world_size} on {self.device}, {self.transport}>"

    def table(
        self,
        name: str,
        dim: int,
        *,
        optimizer: Optimizer | None = SGD(),
        initializer: Initializer = Uniform(),
        seed: int = 0,
        schedule: Schedule | None = None,
        policy: RowPolicy = RowPolicy(),
    ) -> Table:
        """Declares a table. The same declaration again is a no-op, and a different one an error.

        An optimizer of None accepts the one that another declaration or a checkpoint names.
        """
        options = {"name": name, "dim": dim, "optimizer": optimizer, "initializer": initializer}
        schedule = _arguments.checked_schedule(schedule)
        options |= {"seed": seed, "policy": policy, "schedule": schedule}
        table = Table(self, self._native.table(options), name)
        self._declared_policies[name] = policy
        return table

    def open_table(self, name: str) -> Table:
        """Returns a table that has been declared or restored, as it is. Raises if there is none."""
        return Table(self, self._native.open_table(_arguments.name(name)), name)

    def tables(self) -> list[str]:
        """Returns the names of the tables, in order."""
        return self._native.tables()

    def variable(
        self, name: str, initial: InitialValue, **options: Unpack[VariableOptions]
    ) -> Variable:
        """Declares a variable. Each part keeps the values of the first worker to bring any.

        Unless `dtype` is given, floats become float32, and integers become int32 if their type fits
        in that and otherwise int64.
        """
        return declare_variable(self, name, initial, options)

    def open_variable(self, name: str) -> Variable:
        """Returns a variable that has been declared, as it is. Raises if there is none."""
        return Variable(self, self._native.open_variable(_arguments.name(name)), name)

    @overload
    def pull(self, lookups: Mapping[Table, Any], *, stream: Stream = None) -> dict[Table, Any]: ...
    @overload
    def pull(self, lookups: Iterable[Lookup], *, stream: Stream = None) -> list[Any]: ...
    def pull(self, lookups: Lookups, *, stream: Stream = None) -> Any:
        """Does Table.pull for any number of tables, with one message to each shard."""
        return self.pull_async(lookups, stream=stream).wait()

    @overload
    def read(self, lookups: Mapping[Table, Any], *, stream: Stream = None) -> dict[Table, Any]: ...
    @overload
    def read(self, lookups: Iterable[Lookup], *, stream: Stream = None) -> list[Any]: ...
    def read(self, lookups: Lookups, *, stream: Stream = None) -> Any:
        return self.read_async(lookups, stream=stream).wait()

    def push(
        self, gradients: Gradients, *, lr: float | None = None, stream: Stream = None
    ) -> PushResult:
        """Takes one step, from {table: (keys, rows), variable: values} or a list of gradients.

        The gradients of a repeated key are summed, and its optimizer runs once. In a synchronous
        job every worker pushes once for each step, with no gradients if it has none.
        """
        return self.push_async(gradients, lr=lr, stream=stream).wait()

    def pull_async(self, lookups: Lookups, *, stream: Stream = None) -> Ticket[Any]:
        return self._start_lookups(lookups, stream, inserts=True)

    def read_async(self, lookups: Lookups, *, stream: Stream = None) -> Ticket[Any]:
        return self._start_lookups(lookups, stream, inserts=False)

    def push_async(
        self, gradients: Gradients, *, lr: float | None = None, stream: Stream = None
    ) -> Ticket[PushResult]:
        borrowed = BorrowedTensors(self.device, stream)
        tables, variables = borrow_gradients(borrowed, gradients, lr)
        self._changes.pushes += 1
        started = self._native.start_push(tables, variables, borrowed.stream)
        return Ticket(self, borrowed, lambda: PushResult(*started.wait()))

    def pull_variables(self, copies: Sequence[VariableCopy], *, stream: Stream = None) -> int:
        """Refreshes the copies after this worker's last step. Returns how many parts were sent."""
        borrowed = BorrowedTensors(self.device, stream)
        entries = []
        for copy in copies:
            variable = copy.variable
            copy.values, native = borrowed.output(
                copy.values, None, variable.shape, variable.dtype.name, variable._about("a copy")
            )
            entries.append((variable._native, native, copy.versions))
        sent, versions = self._native.pull_variables(entries, borrowed.stream)
        for copy, held in zip(copies, versions, strict=True):
            copy.versions = held
        return sent

    def save(self, path: StrPath, **options: Unpack[SaveOptions]) -> CheckpointInfo:
        """Writes every table and variable to a folder. One worker calls it for the job.

        With servers the path is theirs, and must be below their data folder.
        """
        self._half_loaded.require_none()
        filled = _arguments.filled(SaveOptions, options)
        return CheckpointInfo(*self._native.save(_arguments.path(path), filled))

    def save_async(self, path: StrPath, **options: Unpack[SaveOptions]) -> SaveTicket:
        """Saves as save does, but returns once everything is in the page cache."""
        self._half_loaded.require_none()
        filled = _arguments.filled(SaveOptions, options)
        return SaveTicket(self._native.save_async(_arguments.path(path), filled))

    def restore(self, path: StrPath, **options: Unpack[RestoreOptions]) -> CheckpointInfo:
        """Loads a checkpoint, or the newest of a series. One worker calls it, while others wait.

        hotrow.RestoreOptions lists the options, such as `tables` and `optimizer_state`.
        """
        filled = _restoring(options)
        fields = self._native.restore(_arguments.path(path), filled)
        return self._note_restore(fields, filled["tables"])

    def resume(self, path: StrPath, **options: Unpack[RestoreOptions]) -> CheckpointInfo | None:
        """Restores the newest whole checkpoint of a series. Returns None if none was ever saved."""
        fields = self._native.resume(_arguments.path(path), _restoring(options))
        return None if fields is None else self._note_restore(fields)

    def _note_restore(self, fields: Any, tables: list[str] | None = None) -> CheckpointInfo:
        self._has_restored = True
        self._changes.others += 1
        self._stepped_tables -= set(self._stepped_tables if tables is None else tables)
        return CheckpointInfo(*fields)

    def followed(self) -> CheckpointInfo | None:
        """Returns the checkpoint that followers are serving, or the earliest if they differ.

        Returns None while any of them has none, or if the servers follow no series.
        """
        fields = self._native.followed()
        return None if fields is None else CheckpointInfo(*fields)

    def version(self) -> int:
        """Returns the highest version that this client's pulls have seen on any shard."""
        return self._native.version()

    def traffic(self) -> Traffic:
        return Traffic(*self._native.traffic())

    def synchronize(self) -> None:
        """Waits for this client's work on its device, and raises for any that a GPU refused."""
        self._native.synchronize()

    def barrier(self) -> None:
        """Waits until every worker that has not left or paused gets here."""
        self._changes.others += 1  # Another worker may write meanwhile.
        self._native.barrier()

    def all_gather(self, value: bytes) -> list[bytes]:
        """Shares up to 1 MiB at a barrier. Returns each rank's value, or b"" if it is away."""
        self._changes.others += 1
        return self._native.all_gather(_as_bytes(value))

    def close(self) -> None:
        """Leaves the job, so that the other workers go on without this one."""
        self._closer.leave()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.close()
        else:
            self.abandon()

    # Only frameworks need the remaining public methods.

    def align(self, latest: int) -> int:
        """Returns the version to go on from. Each worker of a new generation calls it first."""
        return self._native.align(_arguments.count(latest, "latest"))

    def gather_in_step(self, value: bytes) -> list[bytes]:
        """Gathers as all_gather does, without waiting for a worker that pushes instead."""
        return self._native.gather_in_step(_as_bytes(value))

    def wait_for_step(self) -> None:
        """Waits until the step that this worker last pushed to is applied, so a read sees it."""
        self._native.wait_for_step()

    def note_gradients_ready(self) -> None:
        """Says that until its next push this worker only waits for others, for `hotrow status`."""
        self._native.note_gradients_ready()

    def pause(self) -> None:
        """Until unpause(), steps and barriers go on without this worker."""
        self._native.pause()

    def unpause(self) -> None:
        self._changes.others += 1
        self._native.unpause()

    def abandon(self) -> None:
        """Closes as a worker that has failed, as an exception in a `with` block does."""
        self._closer.fail()

    def read_checkpoint(self, path: StrPath, **options: Unpack[ReadOptions]) -> CheckpointContents:
        """Returns the attachments of a checkpoint, or a series' newest. It changes nothing."""
        filled = _arguments.filled(ReadOptions, options)
        read = self._native.read_checkpoint(_arguments.path(path), filled)
        info, number, attachments, variables, tables = read
        arrays = _attachments_of(attachments), _attachments_of(variables)
        return CheckpointContents(CheckpointInfo(*info), number, *arrays, tables)

    def drop_restored_variables(self, names: Iterable[str]) -> None:
        """Keeps variables that were restored, and never declared, out of later checkpoints."""
        self._native.drop_restored_variables(_arguments.names(names))

    def _start_lookups(self, lookups: Lookups, stream: Stream, *, inserts: bool) -> Ticket[Any]:
        borrowed = BorrowedTensors(self.device, stream)
        rows, entries = borrow_lookups(borrowed, lookups)
        started = self._native.start_lookups(entries, inserts, borrowed.stream)

        def finish() -> Any:
            started.wait()
            return rows

        return Ticket(self, borrowed, finish)


class _Closer:
    """Closes a client. It is a separate object so that it can run once the client is collected."""

    def __init__(self, native: _native.Client, local_server: Server | None) -> None:
        self._native = native
        self._process = os.getpid()
        self._is_embedded = native.transport() == "embedded"
        # What must last until the client has left: its server, or its local cluster.
        self.keep_alive: object = local_server
        # A server that is there for this job alone, and so ends with it.
        self.hosted: Server | None = None

    def leave(self) -> None:
        try:
            self._native.leave(self._hosted())
        finally:
            self._release()

    def fail(self) -> None:
        self._native.abandon()
        self._release()

    def finalize(self) -> None:
        """Runs when the client is collected, or Python exits.

        Where leaving could wait for the other workers, or pass a failed job off as finished, the
        exit status decides.
        """
        if os.getpid() != self._process:
            return
        is_exiting = not threading.main_thread().is_alive()
        has_outside_servers = not self._is_embedded and self.keep_alive is None
        try:
            if self.hosted is not None or (is_exiting and has_outside_servers):
                self._native.leave_on_success(self._hosted())
            else:
                self.leave()
        except Error as error:
            with contextlib.suppress(OSError, ValueError):
                print(f"hotrow: warning: while closing a client: {error}", file=sys.stderr)

    def _hosted(self) -> _native.Server | None:
        return None if self.hosted is None else self.hosted._native

    def _release(self) -> None:
        if self.hosted is not None:
            self.hosted.close()
        self.hosted = self.keep_alive = None


def connect(servers: str | Sequence[str] | None = None, **options: Unpack[ClientOptions]) -> Client:
    """Joins the job on `servers`, which are "host:port" in shard order, or on $HOTROW_SERVERS.

    With neither, the tables live in this process, which is an error among several workers.
    hotrow.ClientOptions lists the options.

    Connecting on "cuda:2" makes that the thread's current GPU if the process has not used GPU 0. To
    avoid that, call torch.cuda.set_device first.
    """
    return Client(servers, **options)


def repeat_until_accepted(step: Callable[[], PushResult], attempts: int = 64) -> PushResult:
    """Calls `step`, which must pull, compute and push, until a quorum accepts the push."""
    for _ in range(attempts):
        if (result := step()).accepted:
            return result
    raise Timeout(f"a push was refused as stale {attempts} times; raise the version tolerance")


def own_device(request: object) -> str:
    """Resolves a device's name for this process. $LOCAL_RANK picks among several GPUs."""
    rank = os.environ.get("LOCAL_RANK", "")
    return _native.resolve_device(str(request or "auto"), int(rank) if rank.isdecimal() else 0)


def _restoring(given: RestoreOptions) -> dict[str, Any]:
    options = _arguments.filled(RestoreOptions, given)
    if callable(check := options["check"]):
        options["check"] = lambda fields: check(CheckpointInfo(*fields))
    if options["tables"] is not None:
        options["tables"] = _arguments.names(options["tables"])
    return options


def _attachments_of(fields: Mapping[str, Any]) -> dict[str, Attachment]:
    return {k: Attachment(dtype, tuple(shape), data) for k, (dtype, shape, data) in fields.items()}


def _as_bytes(value: Any) -> bytes:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise InvalidArgument(f"a value to gather must be bytes, not {type(value).__name__}")
    return bytes(value)
