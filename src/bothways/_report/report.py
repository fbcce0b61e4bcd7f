"""The result of a check."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from importlib.metadata import PackageNotFoundError, version
from os import PathLike
from pathlib import Path
from platform import python_version
from typing import TYPE_CHECKING, Any

import pandas as pd

from bothways._core import containers
from bothways._core.atomic import replacing
from bothways._core.draws import Draws
from bothways._core.errors import BothwaysError
from bothways._core.text import for_stdout
from bothways._judge.distances import no_distances
from bothways._judge.record import no_rows
from bothways._judge.verdict import Verdict
from bothways._problems.frozen import FrozenDict
from bothways._problems.names import model_names
from bothways._report import netcdf, saved, text
from bothways._report.figures.marginals import Chosen, among
from bothways._report.summary import summary_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report:
    """A verdict, and the grounds for it.

    Attributes
    ----------
    verdict
        "agree", "disagree" or "inconclusive".
    title, reason, advice
        What was checked, why the verdict is what it is, and what to do about it.
    table
        A row per quantity. ``error`` is sampled minus exact, and ``bound`` the upper limit on its size, both
        in posterior sds. ``p_value`` is the chance of so large an error if the exact answer is right.
    bound
        The largest bound in the table.
    findings, untested
        What else was found, and what could not be checked.
    density
        The figures of the density check; None if it was not made.
    divergences
        How many draws diverged; None if the sampler does not say.
    settings, versions
        What is needed to repeat the check.
    error
        In a batch, the error that stopped this check.
    """

    verdict: Verdict
    title: str
    reason: str
    table: pd.DataFrame
    bound: float = math.inf
    findings: tuple[str, ...] = ()
    advice: str = ""
    untested: tuple[str, ...] = ()
    density: Mapping[str, Any] | None = None
    divergences: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    versions: Mapping[str, str] = field(default_factory=dict)
    error: str | None = None
    _given: Draws = field(default_factory=lambda: Draws({}))
    _states: Mapping[str, Sequence[str]] = field(default_factory=dict)
    _make_panels: Callable[[], list[Any]] = list
    _make_marginals: Callable[[Chosen], list[Any]] = field(default_factory=lambda: partial(among, []))
    _make_distances: Callable[[], pd.DataFrame] = no_distances
    _make_shortcuts: Callable[[], Mapping[str, Any]] = dict

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The summary that ArviZ would give. A network's has a row for each state, with its share."""
        return summary_of(self._given, self._states)

    @cached_property
    def distances(self) -> pd.DataFrame:
        """How far off each scalar's draws are: a row for each element, or for each state of a network.

        ``mean_error`` and ``wasserstein`` are in posterior sds, ``sd_ratio`` is sampled over exact, and
        ``kolmogorov`` is the largest gap between the CDFs. Each has a ``_noise`` column beside it: how far
        from 0, or from 1 for the ratio, Monte Carlo error alone leaves it in about 95% of runs.
        """
        return self._make_distances()

    @cached_property
    def draws(self) -> Any:
        """The draws that were judged, as ArviZ holds them; None in a loaded report."""
        if not self._given.count:
            return None
        names = model_names(self._given.posterior)
        return containers.container_of(
            replace(self._given, posterior={names[name]: v for name, v in self._given.posterior.items()})
        )

    def require_agreement(self) -> None:
        """Raise an ``AssertionError`` unless the verdict is "agree". Its ``report`` is this report."""
        __tracebackhide__ = True  # pytest then shows the caller's line.
        if self.verdict != Verdict.AGREE:
            error = AssertionError(str(self))
            error.report = self  # type: ignore[attr-defined]
            raise error

    def plot(self, var_names: str | Sequence[str] | None = None) -> "Figure":
        """A matplotlib figure that suits the problem. It belongs to pyplot, so ``plt.show()`` shows it.

        Parameters
        ----------
        var_names
            Show only these variables, or elements such as ``"w[0]"``. Of more than 12 scalars, those that fit
            worst are shown. A loaded report has no draws, so it shows the rows of its table instead.
        """
        from matplotlib import pyplot

        from bothways._report.figures.plots import figure

        return figure(self, pyplot.figure, [var_names] if isinstance(var_names, str) else var_names)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the report as ``.json`` or ``.html``, or its draws as ``.nc``. The write is atomic."""
        ending = checked_ending(path)
        if ending == ".nc" and self.draws is None:
            raise BothwaysError(f"{path}: this report holds no draws to save")
        with replacing(path) as scratch:
            if ending == ".nc":
                netcdf.write(self.draws, scratch)
            else:
                content = saved.dumps(self) if ending == ".json" else self._html(whole_page=True)
                scratch.write_text(content, encoding="utf-8", errors="xmlcharrefreplace")

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Report":
        """Read a report that was saved as JSON. It has everything but the draws."""
        fields, lazy = saved.read(path)
        report = cls(**fields, _make_marginals=partial(among, lazy["_panels"]))
        vars(report).update(lazy)
        return report

    def __repr__(self) -> str:
        return for_stdout(text.render(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Report) and saved.core(self) == saved.core(other)

    def __hash__(self) -> int:
        return hash((self.verdict, self.title, self.reason))

    def __bool__(self) -> bool:
        """True only for "agree", so that ``assert check(...)`` cannot pass on any other verdict."""
        return self.verdict == Verdict.AGREE

    def _repr_html_(self) -> str:
        return self._html(whole_page=False)

    def _html(self, *, whole_page: bool) -> str:
        from bothways._report.page import render

        return render(self, whole_page=whole_page)

    @cached_property
    def _panels(self) -> list[Any]:
        return saved.plain([*self._make_panels(), *self._make_marginals(None)])

    @cached_property
    def _shortcuts(self) -> dict[str, Any]:
        return saved.plain(self._make_shortcuts())


def checked_ending(path: Any) -> str:
    """The ending of a path that a report can be saved to."""
    ending = Path(path).suffix.lower() if isinstance(path, str | PathLike) else ""
    if ending not in (".json", ".html", ".htm", ".nc"):
        raise BothwaysError(f"{path}: a report is saved as .json or .html, and its draws as .nc")
    return ending


def failure(title: str, error: Exception) -> Report:
    """The report of a check that raised."""
    message = str(error) if isinstance(error, BothwaysError) else f"{type(error).__name__}: {error}"
    return Report(
        verdict=Verdict.INCONCLUSIVE,
        title=title,
        reason=f"the check could not be run: {message}",
        table=no_rows(),
        versions=library_versions(),
        error=message,
    )


@cache
def library_versions() -> Mapping[str, str]:
    versions = {"python": python_version()}
    for name in ("bothways", "pymc", "pytensor", "arviz", "numpy", "scipy", "numba"):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return FrozenDict(versions)
