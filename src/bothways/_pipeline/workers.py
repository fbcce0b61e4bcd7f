"""The local processes of ``bothways check --jobs``."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.context import SpawnContext, SpawnProcess
from typing import Any, TypeVar

from bothways._core import stack
from bothways._core.errors import BothwaysError

T = TypeVar("T")


class Workers(ThreadPoolExecutor):
    """Processes of which one can die and lose only its own task. An error in the ``with`` block kills them.

    A death breaks a whole ``ProcessPoolExecutor``, so each thread here drives a pool of one.
    """

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self._pools: dict[int, ProcessPoolExecutor] = {}  # By thread.
        self._context = _RecordingContext()
        self._starting = threading.Lock()  # Held while a process starts, so that none escapes being killed.
        self._is_killed = False

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return super().submit(self._in_own_process, function, args, kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait, cancel_futures=cancel_futures)
        for pool in list(self._pools.values()):
            pool.shutdown(wait)

    def __exit__(self, kind: type[BaseException] | None, *error: Any) -> None:
        if kind is not None:
            with self._starting:
                self._is_killed = True
            for process in self._context.processes:
                if process.is_alive():
                    process.kill()
        self.shutdown()

    def _in_own_process(self, function: Callable[..., T], args: tuple, kwargs: dict[str, Any]) -> T:
        """Call a function in the process that this thread drives, which is started if need be."""
        thread = threading.get_ident()
        try:
            with self._starting:
                if self._is_killed:
                    raise BothwaysError("the batch was stopped")
                if thread not in self._pools:
                    self._pools[thread] = ProcessPoolExecutor(1, self._context, _prepare_worker)
                    _mask_ctrl_c(blocked=True)  # The process inherits this, and so starts with no traceback.
                future = self._pools[thread].submit(function, *args, **kwargs)
            return future.result()
        except BrokenExecutor:
            self._pools.pop(thread).shutdown()
            raise BothwaysError("its process died, perhaps for lack of memory; run it alone") from None


class _RecordingContext(SpawnContext):
    """It keeps the processes that it makes, since a pool cannot be told to kill them before Python 3.14."""

    def __init__(self) -> None:
        self.processes: list[SpawnProcess] = []

    def Process(self, *args: Any, **kwargs: Any) -> SpawnProcess:  # type: ignore[override]
        process = SpawnProcess(*args, **kwargs)
        self.processes.append(process)
        return process


def _prepare_worker() -> None:
    """Leave Ctrl-C and standard output, which may have to be JSON, to the command. Do not outlive it."""
    sys.stdout = sys.stderr
    stack.ignore_announcement()
    # With SIG_IGN instead, a compiler that this process starts would inherit it.
    signal.signal(signal.SIGINT, lambda *_: None)
    _mask_ctrl_c(blocked=False)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _mask_ctrl_c(*, blocked: bool) -> None:
    if hasattr(signal, "pthread_sigmask"):  # Windows has none.
        signal.pthread_sigmask(signal.SIG_BLOCK if blocked else signal.SIG_UNBLOCK, [signal.SIGINT])
