"""The time and the memory that solving may take. Counted work steers the solver; the clock only stops it."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from bothways._core.errors import Intractable, listing
from bothways._core.progress import Update

INSTEAD = "To test a sampler on this model with no exact answer, use calibrate or compare_draws"

# Arrays of this many numbers stay in the processor's cache, yet hide the cost of a call to NumPy.
_CACHED_NUMBERS = 2**17
# A graph is run on one more such batch at a time for each so many calls that it makes, up to a limit.
_CALLS_PER_BATCH, _MOST_CALLS = 300, 4000
# Evaluation may hold about this many arrays of a graph's greatest width.
_ARRAYS_AT_ONCE = 50
_BYTES_PER_NUMBER = 8


class OverBudget(Intractable):
    """The work would take too long or need too much memory."""


class Budget:
    """Each request, such as solving or predicting, has the whole of it."""

    def __init__(self, max_bytes: float, max_seconds: float) -> None:
        self.bytes, self.seconds, self._doing = max_bytes, max_seconds, "reading the model"
        self.stop()

    def start(self, update: Update) -> None:
        self._end, self._update = time.monotonic() + self.seconds, update

    def stop(self) -> None:
        self._end, self._update = math.inf, lambda text, done: None

    @property
    def left(self) -> float:
        return self._end - time.monotonic()

    @contextmanager
    def share(self, fraction: float) -> Iterator[None]:
        """Let some work that can be done without have only a part of the time that is left."""
        end = self._end
        if math.isfinite(end):
            self._end -= (1 - fraction) * max(self.left, 0)
        try:
            yield
        finally:
            self._end = end

    @contextmanager
    def overtime(self, seconds: float) -> Iterator[None]:
        """Let some work that cannot be done without have at least so long, however little is left."""
        end = self._end
        self._end = max(end, time.monotonic() + seconds)
        try:
            yield
        finally:
            self._end = end

    def begin(self, doing: str, names: Iterable[str] = ()) -> None:
        """Say what is being done, for the progress bar and for a refusal."""
        self._doing = f"{doing} {listing(names)}".strip()
        self._update(self._doing, 0)
        self.tick()

    def tick(self, ahead: float = 0.0) -> None:
        """Give up if the time is over, or will be before work of so many seconds is done."""
        if self.left < ahead:
            raise OverBudget(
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
            self.tick()
            yield slice(start, min(start + size, count))
