"""The time and the memory that solving may take. Counted work steers the solver; the clock only stops it."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from bothways._core.errors import Intractable, OutOfTime, listing
from bothways._core.progress import Update

INSTEAD = "To test a sampler on this model with no exact answer, use check, calibrate or compare_draws"

# Arrays of this many numbers stay in the processor's cache, yet hide the cost of a call to NumPy.
_CACHED_NUMBERS = 2**17
# A graph is run on one more such batch at a time for each so many calls that it makes, up to a limit.
_CALLS_PER_BATCH, _MOST_CALLS = 300, 4000
# Evaluation may hold about this many arrays of a graph's greatest width.
_ARRAYS_AT_ONCE = 50
_BYTES_PER_NUMBER = 8
# Work is counted in the numbers of a graph's widest array. A tick and a call to NumPy cost about so many.
_WORK_PER_TICK, _WORK_PER_CALL = 2000, 1000


class OverBudget(Intractable):
    """The work would take too long or need too much memory."""


class _Late(OverBudget, OutOfTime):
    """It was the clock that ran out, and not a count."""


class Budget:
    """Each request, such as solving or predicting, has the whole of it.

    ``max_work`` is for callers that can do without an answer. Unlike the clock, it runs out at the same place
    on every machine. An error under ``aim``, in sds, is worth no more work.
    """

    def __init__(
        self, max_bytes: float, max_seconds: float, max_work: float = math.inf, *, aim: float = 0.0
    ) -> None:
        self.aim = aim
        self.bytes, self.seconds, self._doing = max_bytes, max_seconds, "reading the model"
        self._max_work, self._work = max_work, 0.0
        self.stop()

    def start(self, update: Update) -> None:
        self._end, self._update = time.monotonic() + self.seconds, update
        self._work_end = self._work + self._max_work

    def stop(self) -> None:
        self._end, self._update = math.inf, lambda text, done: None
        self._work_end = math.inf

    @property
    def left(self) -> float:
        return self._end - time.monotonic()

    @property
    def work(self) -> float:
        """All that has been counted so far."""
        return self._work

    @contextmanager
    def share(self, fraction: float) -> Iterator[None]:
        """Let some work that can be done without have only a part of what is left."""
        ends = self._end, self._work_end
        if math.isfinite(self._end) and not math.isfinite(
            self._work_end
        ):  # Where work is counted, it decides.
            self._end -= (1 - fraction) * max(self.left, 0)
        if math.isfinite(self._work_end):
            self._work_end -= (1 - fraction) * max(self._work_end - self._work, 0)
        try:
            yield
        finally:
            self._end, self._work_end = ends

    @contextmanager
    def overtime(self, seconds: float) -> Iterator[None]:
        """Let some work that cannot be done without have at least so long, however little is left."""
        ends = self._end, self._work_end
        self._end, self._work_end = max(self._end, time.monotonic() + seconds), math.inf
        try:
            yield
        finally:
            self._end, self._work_end = ends

    def begin(self, doing: str, names: Iterable[str] = ()) -> None:
        """Say what is being done, for the progress bar and for a refusal."""
        self._doing = f"{doing} {listing(names)}".strip()
        self._update(self._doing, 0)
        self.tick()

    def tick(self, ahead: float = 0.0, work: float = 0.0) -> None:
        """Count some work that is about to be done, and that takes at least ``ahead`` seconds, or give up."""
        self._work += _WORK_PER_TICK + work
        if self._work > self._work_end:
            raise OverBudget(f"{self._doing} takes more work than a check spends on it")
        if self.left < ahead:
            raise _Late(
                f"{self._doing} would take more than max_seconds={self.seconds:g}; raise it, or make the "
                "model smaller"
            )

    def hold(self, numbers: float, what: str) -> None:
        """Refuse to allocate too many numbers."""
        if _BYTES_PER_NUMBER * numbers > self.bytes:
            raise OverBudget(
                f"{what} would need about {_BYTES_PER_NUMBER * numbers:.2g} bytes, more than "
                f"max_bytes={self.bytes:g}; raise it, or make the model smaller"
            )

    def batches(self, count: int, width: float, calls: int = 0) -> Iterator[slice]:
        """Split some points into batches, for work of some width that makes so many calls."""
        cached = _CACHED_NUMBERS * (1 + min(calls, _MOST_CALLS) / _CALLS_PER_BATCH)
        allowed = self.bytes / (_BYTES_PER_NUMBER * _ARRAYS_AT_ONCE)
        size = max(1, int(min(cached, allowed) // max(width, 1)))
        for start in range(0, count, size):
            stop = min(start + size, count)
            self.tick(work=(stop - start) * width + _WORK_PER_CALL * calls)
            yield slice(start, stop)
