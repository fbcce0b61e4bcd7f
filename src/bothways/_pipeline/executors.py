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
_IMPORT_ID = uuid.uuid4()  # With the process id, this tells a thread from a worker on any machine.
_STOPPING_SECONDS = 0.5  # How long stopped tasks are waited for. One that is in a compiler stops after it.


def checked_executor(executor: Any) -> Executor | None:
    """Return the ``executor`` argument of a public function. A Dask client stands for its executor."""
    if hasattr(executor, "get_executor"):
        return executor.get_executor()
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise BothwaysError(f"executor must be an Executor, such as ProcessPoolExecutor(4); got {executor!r}")
    return executor


def results_as_finished(
    tasks: Iterable[Callable[[], T]], executor: Executor | None
) -> Generator[tuple[int, T | Exception], None, None]:
    """Yield each task's place and result, as it finishes. With no executor, the tasks run here, in order.

    The result is the exception if the task raised one, could not be sent, or lost its worker.
    Ctrl-C, here or in a worker, stops every task, and so does closing the iterator.
    """
    if executor is None:
        yield from enumerate(map(_attempt, tasks))
        return
    places: dict[Future, int] = {}
    dispatchers = _dispatchers()
    stop_file = os.path.join(tempfile.gettempdir(), f"bothways-stop-{uuid.uuid4().hex}")
    try:
        for place, task in enumerate(tasks):
            try:
                places[executor.submit(_run_packed, _packed(task, dispatchers), stop_file)] = place
            except Exception as error:
                yield place, error
        for future in as_completed(places):
            yield places.pop(future), _attempt(partial(_result_of, future))
    except BaseException:
        _stop(places, Path(stop_file))
        raise


def _stop(futures: Iterable[Future], stop_file: Path) -> None:
    """Cancel the tasks that have not begun, and make the file that asks the others to stop.

    The file stays until this process ends, since a pool may have queued a task beyond recall.
    """
    with suppress(OSError):
        stop_file.touch(exist_ok=False)
        atexit.register(stop_file.unlink, missing_ok=True)
    wait([future for future in futures if not future.cancel()], _STOPPING_SECONDS)


def _result_of(future: Future) -> Any:
    """Return what ``_run_packed`` sent back, or pass on the Ctrl-C that its worker received."""
    if (packed := future.result()) is None:
        raise KeyboardInterrupt
    return pickle.loads(packed)


def _attempt(task: Callable[[], T]) -> T | Exception:
    """Return the result of a task, or the exception that it raised."""
    try:
        with interruptible():
            return task()
    except Exception as error:
        return error


def _dispatchers() -> dict[Any, str]:
    """Return the libraries' ``singledispatch`` functions, each with the name by which to import it."""
    return {
        value: f"{home}:{name}"
        for home, module in sys.modules.copy().items()
        if home.partition(".")[0] in _LIBRARIES and module
        for name, value in vars(module).copy().items()
        if isinstance(value, FunctionType) and hasattr(value, "registry") and value.__module__ == home
    }


class _Pickler(cloudpickle.Pickler):
    """A pickler that keeps a set of the classes that it meets, and of their bases."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.classes: set[type] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type):
            self.classes.update(value.__mro__[:-1])
        return super().reducer_override(value)


def _packed(task: Callable[[], Any], dispatchers: dict[Any, str]) -> bytes:
    """Return a series of pickles: the sender and the task, then lists of registrations, the last empty."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump((_IMPORT_ID, os.getpid(), task))
    done: set[type] = set()
    while True:  # A registered function may bring in further classes.
        fresh = pickler.classes - done
        done |= fresh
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
    """Return whether a worker will have made this registration by importing the class and the libraries."""
    is_importable = getattr(sys.modules.get(kind.__module__), kind.__qualname__, None) is kind
    home = getattr(function, "__module__", None) or ""
    return is_importable and kind.__module__ != "__main__" and home.partition(".")[0] in _LIBRARIES


def _run_packed(packed: bytes, stop_file: str) -> bytes | None:
    """Run a task in a worker, and return its pickled result or, if it was interrupted, None.

    Dask would close a worker on which ``KeyboardInterrupt`` was raised.
    """
    try:
        return unless_stopped(partial(_packed_result, packed), partial(os.path.exists, stop_file))
    except KeyboardInterrupt:
        return None


def _packed_result(packed: bytes) -> bytes:
    """Unpack a task, make the registrations that came with it, run it, and pickle the result."""
    unpickler = pickle.Unpickler(io.BytesIO(packed))
    *sender, task = unpickler.load()
    is_other_process = sender != [_IMPORT_ID, os.getpid()]
    while is_other_process and (registrations := unpickler.load()):
        for name, kind, function in registrations:
            resolve_name(name).register(kind, function)
    result = _attempt(task)
    if isinstance(result, Exception):  # A pickle keeps no traceback.
        result.add_note("In the worker:\n" + "".join(traceback.format_tb(result.__traceback__)))
    return cloudpickle.dumps(result)
