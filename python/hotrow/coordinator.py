"""One process schedules functions, and whichever workers there are run them.

Arguments and results are pickled, so the processes of a job must trust each other. With no token,
only those of one user on one machine can meet.
"""

from __future__ import annotations

import pickle
import traceback
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypedDict, TypeVar

from hotrow import _arguments, _native
from hotrow.client import StopSource
from hotrow.errors import Cancelled, Error, InvalidArgument, Timeout
from hotrow.variable import Aggregation

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Value = TypeVar("_Value")
_Function = TypeVar("_Function", bound=Callable[..., Any])
# A function that has been defined, or its name.
_Named = str | Callable[..., Any]

_running: ContextVar[_Worker | None] = ContextVar("running", default=None)


class CoordinatorOptions(TypedDict, total=False):
    """Times are in seconds. include/hotrow/coordinator.h explains them."""

    address: str
    token: str
    timeout: float
    patience: float
    attempts: int
    task_timeout: float
    allow_local_runs: bool


class PerWorker(Generic[_Value]):
    """A value that each worker makes for itself. Only a function that is running can get it."""

    def __init__(self, make: Callable[[], _Value]) -> None:
        self._make = make

    def get(self) -> _Value:
        worker = _running.get()
        if worker is None or self not in worker.values:
            raise InvalidArgument(
                "a per-worker value exists only on a worker; use it in a function, and schedule "
                "that"
            )
        value: _Value = worker.values[self]
        return value


class Functions:
    """The functions that a coordinator can schedule. Every process must define the same ones."""

    def __init__(self) -> None:
        self._by_name: dict[str, Callable[..., Any]] = {}
        self._per_worker: list[PerWorker[Any]] = []

    def define(self, function: _Function, name: str | None = None) -> _Function:
        """Adds a function, also as a decorator. A task may run again, as when its worker dies."""
        name = name or _name_of(function)
        if name in self._by_name:
            raise InvalidArgument(f"function '{name}' is defined twice")
        self._by_name[name] = function
        return function

    def per_worker(self, make: Callable[[], _Value]) -> PerWorker[_Value]:
        """A worker calls `make` before its first task."""
        self._per_worker.append(PerWorker(make))
        return self._per_worker[-1]


class _Worker:
    """Runs functions for the library, which deals in bytes and error codes."""

    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self.values: dict[PerWorker[Any], Any] = {}
        self.stop = StopSource()
        # What asked this process to end, such as KeyboardInterrupt.
        self.exit: BaseException | None = None

    def tasks(self) -> dict[str, Callable[[bytes], tuple[int, bytes]]]:
        return {name: partial(self._attempt, f) for name, f in self._functions._by_name.items()}

    def call(self, function: Callable[[], _Value]) -> _Value:
        outer = _running.set(self)
        try:
            for each in self._functions._per_worker:
                if each not in self.values:
                    self.values[each] = each._make()
            return function()
        finally:
            _running.reset(outer)

    def raise_exit(self) -> None:
        error, self.exit = self.exit, None
        if error is not None:
            raise error

    def _attempt(self, function: Callable[..., Any], argument: bytes) -> tuple[int, bytes]:
        try:
            # A count from fit() comes in decimal.
            args, kwargs = ([int(argument)], {}) if argument.isdigit() else pickle.loads(argument)
            return 0, _pickled(self.call(lambda: function(*args, **kwargs)), "its result")
        except Exception as error:
            text = str(error) if isinstance(error, Error) else traceback.format_exc().strip()
            code = error.code if isinstance(error, Error) else Error.code
            return code, text.encode(errors="replace")
        except BaseException as error:
            self.exit = error
            self.stop.request_stop()
            return Cancelled.code, b"its worker was interrupted"


class Future(_arguments.Handle):
    """The result of a scheduled function. It may outlive its coordinator."""

    def __init__(self, native: _native.Future) -> None:
        self._native = native

    def wait_for(self, timeout: float) -> bool:
        """Returns whether the task has finished, failed or been cancelled in `timeout` seconds."""
        return self._native.wait_for(timeout)

    def get(self, timeout: float | None = None) -> Any:
        """Waits for the result. Raises the task's error, or Cancelled if another failed first."""
        if timeout is not None and not self.wait_for(timeout):
            raise Timeout(f"the task did not finish within {timeout:g} s")
        return pickle.loads(self._native.get())


class Coordinator(_arguments.Closable):
    """Hands tasks to workers, one at a time each. It needs `functions` only for run().

    A task that fails cancels those that have not finished. Its error is then raised once, by the
    next schedule, join or done, and the coordinator can go on.

    Its workers must be Python's too. An exception that is not hotrow's arrives as an InternalError,
    with the traceback.
    """

    def __init__(
        self, functions: Functions | None = None, **options: Unpack[CoordinatorOptions]
    ) -> None:
        self._local = _Worker(functions or Functions())
        filled = _arguments.filled(CoordinatorOptions, options)
        native = _native.coordinate(filled, self._local.tasks())
        self._open: _native.Coordinator | None = native
        # "host:port", with the port that was picked.
        self.address = native.address()

    def worker_count(self) -> int:
        return self._native.worker_count()

    def schedule(self, function: _Named, /, *args: Any, **kwargs: Any) -> Future:
        argument = _pickled((args, kwargs), "a task's arguments")
        return Future(self._native.schedule(_name_of(function), argument))

    def join(self) -> None:
        """Waits for every task."""
        self._native.join()

    def done(self) -> bool:
        return self._native.done()

    def cancel(self) -> None:
        """Drops the tasks that are queued, and the results of those that are running."""
        self._native.cancel()

    def fit(
        self,
        function: _Named,
        *,
        steps_per_epoch: int,
        epochs: int = 1,
        steps_per_task: int = 1,
        on_epoch_end: Callable[[int, list[Any]], object] | None = None,
        evaluation_steps: int = 0,
        evaluation: _Named | None = None,
        evaluation_parts: int = 1,
        on_evaluation: Callable[[int, list[Any]], object] | None = None,
    ) -> None:
        """Schedules and joins the tasks of each epoch. `function` gets a number of steps to take.

        Every `evaluation_steps` steps, `evaluation` runs once with the number of each part. The
        callbacks get the epoch or step, and the results in order.
        """
        self._native.fit(
            {
                "function": _name_of(function),
                "steps_per_epoch": steps_per_epoch,
                "epochs": epochs,
                "steps_per_task": steps_per_task,
                "on_epoch_end": _unpickling(on_epoch_end),
                "evaluation_steps": evaluation_steps,
                "evaluation": evaluation and _name_of(evaluation),
                "evaluation_parts": evaluation_parts,
                "on_evaluation": _unpickling(on_evaluation),
            }
        )

    def run(self, function: _Named, /, *args: Any, **kwargs: Any) -> Any:
        """Runs a function in this process. Like reduce, it warns without `allow_local_runs`."""
        argument = _pickled((args, kwargs), "a task's arguments")
        try:
            return pickle.loads(self._native.run(_name_of(function), argument))
        finally:
            self._local.raise_exit()

    def reduce(self, how: Aggregation, values: Iterable[float]) -> float:
        return self._native.reduce(str(how), [float(value) for value in values])

    def close(self) -> None:
        """Cancels what is unfinished, and lets the workers go."""
        if self._open is not None:
            self._open.cancel()  # which ends the waits of other threads
        self._open = None

    @property
    def _native(self) -> _native.Coordinator:
        if self._open is None:
            raise InvalidArgument("the coordinator is closed")
        return self._open


def work_for(
    functions: Functions, *, stop: StopSource | None = None, **options: Unpack[CoordinatorOptions]
) -> None:
    """Runs the tasks of the coordinator at `address`, until it closes or a stop is requested."""
    filled = _arguments.filled(CoordinatorOptions, options)
    worker = _Worker(functions)
    worker.stop = stop or worker.stop
    worker.call(lambda: None)
    _native.work_for(filled, worker.tasks(), worker.stop)
    worker.raise_exit()


def _name_of(function: _Named) -> str:
    name = function if isinstance(function, str) else getattr(function, "__name__", None)
    if name is None or name == "<lambda>":
        raise InvalidArgument(f"{function!r} has no name; give Functions.define one, and use that")
    return name


def _pickled(value: object, what: str) -> bytes:
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except (AttributeError, TypeError, pickle.PicklingError) as error:
        raise InvalidArgument(f"{what} cannot be pickled: {error}") from error


def _unpickling(
    callback: Callable[[int, list[Any]], object] | None,
) -> Callable[[int, list[bytes]], object] | None:
    return callback and (lambda count, results: callback(count, list(map(pickle.loads, results))))
