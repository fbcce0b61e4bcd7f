"""Running tasks on any executor, with the result that they would have in this process.

The standard pickle cannot carry a PyMC model or a lambda, so tasks travel by cloudpickle. That carries a
script's classes, but not what was registered for them, such as a family's ``solve`` or the log density of a
``CustomDist``. So those registrations travel too.

An executor cannot stop a task that has begun. So each task watches for a file, which asks it to stop.
"""

import atexit
import io
import os
import pickle
import sys
import tempfile
import traceback
import uuid
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, as_completed, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from types import FunctionType
from typing import Any, TypeVar

import cloudpickle

from bothways._core.errors import BothwaysError
from bothways._core.interrupts import interruptible, unless_stopped

T = TypeVar("T")

_LIBRARIES = ("bothways", "pymc", "pytensor")  # Those whose functions dispatch on a user's classes.
_IMPORT = uuid.uuid4()  # With the process id, this tells a thread from a worker on any machine.
_STOPPING_SECONDS = 0.5  # How long stopped tasks are waited for. One that is in a compiler stops after it.


def checked_executor(executor: Any) -> Executor | None:
    """The ``executor`` argument of a public function. A Dask client stands for its executor."""
    if hasattr(executor, "get_executor"):
        return executor.get_executor()
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise BothwaysError(f"executor must be an Executor, such as ProcessPoolExecutor(4); got {executor!r}")
    return executor


def finished(
    tasks: Iterable[Callable[[], T]], executor: Executor | None
) -> Generator[tuple[int, T | Exception], None, None]:
    """Each task's place and result, as it finishes. With no executor, the tasks run here, in order.

    The result is the exception if the task raised one, could not be sent, or lost its worker.
    Ctrl-C, here or in a worker, stops every task, and so does closing the iterator.
    """
    if executor is None:
        yield from enumerate(map(_attempt, tasks))
        return
    futures, dispatchers = {}, _dispatchers()
    stop_file = os.path.join(tempfile.gettempdir(), f"bothways-stop-{uuid.uuid4().hex}")
    try:
        for place, task in enumerate(tasks):
            try:
                futures[executor.submit(_run_packed, _packed(task, dispatchers), stop_file)] = place
            except Exception as error:
                yield place, error
        for future in as_completed(futures):
            yield futures.pop(future), _attempt(partial(_result_of, future))
    except BaseException:
        _stop(futures, Path(stop_file))
        raise


def _stop(futures: Iterable[Future], stop_file: Path) -> None:
    """The file stays until this process ends, since a pool may have queued a task beyond recall."""
    with suppress(OSError):
        stop_file.touch(exist_ok=False)
        atexit.register(stop_file.unlink, missing_ok=True)
    wait([future for future in futures if not future.cancel()], _STOPPING_SECONDS)


def _result_of(future: Future) -> Any:
    if (packed := future.result()) is None:
        raise KeyboardInterrupt
    return pickle.loads(packed)


def _attempt(task: Callable[[], T]) -> T | Exception:
    try:
        with interruptible():
            return task()
    except Exception as error:
        return error


def _dispatchers() -> dict[Any, str]:
    """The libraries' ``singledispatch`` functions, each with a name that a worker can import it by."""
    return {
        value: f"{home}:{name}"
        for home, module in sys.modules.copy().items()
        if home.partition(".")[0] in _LIBRARIES and module
        for name, value in vars(module).copy().items()
        if isinstance(value, FunctionType) and hasattr(value, "registry") and value.__module__ == home
    }


class _Pickler(cloudpickle.Pickler):
    """Notes the classes that it meets, and their bases."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.classes: set[type] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type):
            self.classes.update(value.__mro__[:-1])
        return super().reducer_override(value)


def _packed(task: Callable[[], Any], dispatchers: dict[Any, str]) -> bytes:
    """A series of pickles: the sender and the task, then lists of registrations, the last one empty."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump((_IMPORT, os.getpid(), task))
    done: set[type] = set()
    while True:  # A registered function may bring in further classes.
        fresh, done = pickler.classes - done, set(pickler.classes)
        registrations = [
            (name, kind, dispatcher.registry[kind])
            for dispatcher, name in dispatchers.items()
            for kind in fresh & dispatcher.registry.keys()
            if not _comes_with_import(kind, dispatcher.registry[kind])
        ]
        pickler.dump(registrations)
        if not registrations:
            return file.getvalue()


def _comes_with_import(kind: type, function: Any) -> bool:
    """Whether a worker will have made this registration by importing the class and the libraries."""
    named = getattr(sys.modules.get(kind.__module__), kind.__qualname__, None) is kind
    home = getattr(function, "__module__", None) or ""
    return named and kind.__module__ != "__main__" and home.partition(".")[0] in _LIBRARIES


def _run_packed(packed: bytes, stop_file: str) -> bytes | None:
    """Return None if the task is interrupted. Dask would close a worker on which that was raised."""
    try:
        return unless_stopped(partial(_packed_result, packed), partial(os.path.exists, stop_file))
    except KeyboardInterrupt:
        return None


def _packed_result(packed: bytes) -> bytes:
    unpickler = pickle.Unpickler(io.BytesIO(packed))
    *sender, task = unpickler.load()
    while sender != [_IMPORT, os.getpid()] and (registrations := unpickler.load()):
        for name, kind, function in registrations:
            resolve_name(name).register(kind, function)
    result = _attempt(task)
    if isinstance(result, Exception):  # A pickle keeps no traceback.
        result.add_note("In the worker:\n" + "".join(traceback.format_tb(result.__traceback__)))
    return cloudpickle.dumps(result)
