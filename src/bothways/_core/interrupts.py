"""Making Ctrl-C end the whole run, although the libraries catch it.

PyMC and nutpie catch a ``KeyboardInterrupt`` and go on: to the next chain, or with the draws or the optimum
that they have so far. So inside a run it travels as ``Interrupted``, which they do not catch. Python itself
drops an exception that falls in a finaliser or in a compiler's callback, so it is raised until it arrives.
"""

import _thread
import ctypes
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TypeVar

T = TypeVar("T")

POLL_SECONDS = 0.1  # How often to look for an interrupt, in a wait that no signal can end.
REPEAT_SECONDS = 2.0  # An interrupt that has not ended the run by then was lost. Cleaning up takes less.


class Interrupted(BaseException):
    """A ``KeyboardInterrupt`` on its way through a library, to the nearest ``interruptible`` block."""


@contextmanager
def interruptible() -> Iterator[None]:
    """End in ``KeyboardInterrupt`` if Ctrl-C is pressed, whatever the code inside makes of it."""
    previous = signal.getsignal(signal.SIGINT)
    is_handling = threading.current_thread() is threading.main_thread() and callable(previous)
    handler = _Handler(previous)  # type: ignore[arg-type]
    try:
        try:
            if is_handling:
                signal.signal(signal.SIGINT, handler)
            yield
        finally:
            if is_handling and signal.getsignal(signal.SIGINT) is handler:
                signal.signal(signal.SIGINT, previous)
            if handler.repeat:
                handler.repeat.cancel()
                raise Interrupted
    except Interrupted:
        raise KeyboardInterrupt from None


class _Handler:
    """A handler of SIGINT. The handler before it still decides whether the signal interrupts anything."""

    def __init__(self, previous: Callable[[int, FrameType | None], object]) -> None:
        self._previous = previous
        self._process = os.getpid()
        self.repeat: threading.Timer | None = None  # Set once there has been an interrupt.

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self._previous(number, frame)
        except (KeyboardInterrupt, Interrupted):
            if os.getpid() != self._process:  # A forked child has inherited the handler, but not the block.
                raise
            if self.repeat:
                self.repeat.cancel()
            self.repeat = threading.Timer(REPEAT_SECONDS, _thread.interrupt_main)
            self.repeat.daemon = True
            self.repeat.start()
            raise Interrupted from None


def unless_stopped(task: Callable[[], T], is_stopped: Callable[[], bool]) -> T:
    """Run a task in this thread, and end it with ``KeyboardInterrupt`` once ``is_stopped()`` is true.

    It needs no signal, and so works in any thread.
    """
    running = threading.Lock()
    stopped = threading.Event()
    thread = threading.get_ident()

    def watch() -> None:
        while not running.acquire(timeout=REPEAT_SECONDS if stopped.is_set() else POLL_SECONDS):
            if is_stopped():
                stopped.set()
                _interrupt(thread)

    if is_stopped():
        raise KeyboardInterrupt
    watcher = threading.Thread(target=watch, name="bothways-watcher", daemon=True)
    with interruptible():
        try:
            with running:
                watcher.start()
                return task()
        finally:
            watcher.join()  # After this, no interrupt can fall on the thread's next work.
            if stopped.is_set():
                raise Interrupted


def _interrupt(thread: int) -> None:
    """Raise ``Interrupted`` in a thread at its next line of Python, as a signal would in the main one."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(Interrupted))
