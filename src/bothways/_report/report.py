"""``Report``, the result of a check. Its text, page, plots and files are made by the modules beside it."""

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
from bothways._report.figures.marginals import Chosen, of_saved
from bothways._report.figures.panels import Panel
from bothways._report.summary import summary_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report:
    """A verdict, and the grounds for it. ``check``, ``compare`` and the other checks return one.

    Print a report to read it; in a notebook it shows as a page with plots. It is true only if its verdict is
    "agree". Two reports are equal if all the attributes below are.

    Attributes
    ----------
    verdict : Verdict
        "agree", "disagree" or "inconclusive".
    title : str
        What was checked.
    reason : str
        Why the verdict is what it is.
    advice : str
        What to do about it, or "".
    table : pandas.DataFrame
        A row for each quantity that was tested on the draws, such as a mean or a probability. Its columns:

        - ``variable``: what the quantity belongs to.
        - ``exact``, ``sampled``: its exact value, and its average over the draws.
        - ``mcse``, ``ess``, ``r_hat``: that average's Monte Carlo standard error, effective sample size and
          R-hat.
        - ``error``, ``bound``: sampled minus exact, and the upper limit on its size, both in posterior sds.
        - ``p_value``: the chance of so large an error if the exact answer is right.
        - ``status``: "confirmed", "contradicted" or "undecided".
    bound : float
        The largest bound in the table. It is inf if the table is empty, or if there is no exact answer.
    findings : tuple of str
        What else was found, as sentences.
    untested : tuple of str
        What could not be checked.
    density : mapping or None
        The figures of the density check; None if it was not made.
    divergences : int or None
        How many draws diverged; None if the sampler does not say.
    settings, versions : mapping
        What is needed to repeat the check: its options and any seed, and the versions of the libraries.
    error : str or None
        In a batch, the message of the error that stopped this check; otherwise None.

    Examples
    --------
    >>> import numpy as np
    >>> import bothways as bw
    >>> problem = bw.GaussianMean([1.0, 3.0], noise_sd=1)  # The posterior of mu is normal, with mean 2.
    >>> mu = np.random.default_rng(0).normal(2, np.sqrt(0.5), size=(4, 1000))
    >>> report = bw.compare(problem, {"mu": mu})
    >>> print(report.verdict)
    agree
    >>> report.require_agreement()
    >>> shifted = bw.compare(problem, {"mu": mu + 0.5})
    >>> print(shifted.verdict, bool(shifted))
    disagree False
    >>> shifted.distances.mean_error.round(1).to_dict()
    {'mu': 0.7}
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
    # The draws that were judged, and the labels of the states of any whose values are indices of states.
    _judged_draws: Draws = field(default_factory=lambda: Draws({}))
    _states: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # These take time, and so are called only when their results are wanted. They make the numbers behind the
    # problem's own plots, those behind plots of scalars, the distances, and ML and MAP beside full Bayes.
    _make_panels: Callable[[], list[Panel]] = list
    _make_marginals: Callable[[Chosen], list[Panel]] = field(default_factory=lambda: partial(of_saved, []))
    _make_distances: Callable[[], pd.DataFrame] = no_distances
    _make_shortcuts: Callable[[], Mapping[str, Any]] = dict

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The summary that ArviZ would give of the draws, unrounded.

        Returns
        -------
        pandas.DataFrame
            A row for each element, with its mean, sd, interval, MCSE, ESS and R-hat. A network's has a row
            for each state instead, whose ``mean`` is the share of draws in that state. That of weighted
            draws respects the weights, and has no R-hat.
        """
        return summary_of(self._judged_draws, self._states)

    @cached_property
    def distances(self) -> pd.DataFrame:
        """How far each scalar's draws are from its exact marginal, or from a second sampler's draws.

        Returns
        -------
        pandas.DataFrame
            A row for each element, or for each state of a network. ``mean_error`` and ``wasserstein`` are in
            posterior sds, ``sd_ratio`` is sampled over exact, and ``kolmogorov`` is the largest gap between
            the CDFs. Each has a ``_noise`` column beside it: how far from 0, or from 1 for the ratio, Monte
            Carlo error alone leaves it in about 95% of runs.
        """
        return self._make_distances()

    @cached_property
    def draws(self) -> Any:
        """The draws that were judged, ready for ArviZ's functions.

        Returns
        -------
        xarray.DataTree, arviz.InferenceData or None
            The kind of container that the installed ``pm.sample`` returns. It is None if the check used no
            draws, and in a loaded report.
        """
        if not self._judged_draws.count:
            return None
        aliases = model_names(self._judged_draws.posterior)
        posterior = {aliases[name]: values for name, values in self._judged_draws.posterior.items()}
        return containers.container_of(replace(self._judged_draws, posterior=posterior))

    def require_agreement(self) -> None:
        """Fail a test unless the verdict is "agree".

        Raises
        ------
        AssertionError
            If the verdict is "disagree" or "inconclusive". Its message is the text of this report, and its
            attribute ``report`` is the report itself.
        """
        __tracebackhide__ = True  # pytest then shows the caller's line.
        if self.verdict != Verdict.AGREE:
            error = AssertionError(str(self))
            error.report = self  # type: ignore[attr-defined]
            raise error

    def plot(self, var_names: str | Sequence[str] | None = None) -> "Figure":
        """Plot the draws against the exact answer.

        Parameters
        ----------
        var_names : str or sequence of str, optional
            Show only these variables, or elements such as ``"w[0]"``. Of more than 12 scalars, those that fit
            worst are shown. A discrete variable is shown by its rows of the table. So is any scalar of a
            loaded report whose plot was not saved. By default the figure has the plots that suit the
            problem, such as a network's graph, and those of the two continuous scalars that fit worst.

        Returns
        -------
        matplotlib.figure.Figure
            It belongs to pyplot, so ``plt.show()`` shows it.

        Raises
        ------
        BothwaysError
            If ``var_names`` is empty, or names something that the report does not cover.
        """
        from matplotlib import pyplot

        from bothways._report.figures.plots import figure

        if var_names is None:
            return figure(self, self._panels, pyplot.figure)
        names = [var_names] if isinstance(var_names, str) else list(var_names)
        if not names:
            raise BothwaysError("var_names must list at least one variable")
        return figure(self, saved.plain(self._make_marginals(names)), pyplot.figure, names)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the report, or its draws, to a file. If that fails, any old file is left as it was.

        Parameters
        ----------
        path : str or path-like
            Its ending chooses the format:

            - ``.json``: everything but the draws, for ``Report.load``.
            - ``.html`` or ``.htm``: a page with plots, which needs no other file.
            - ``.nc``: the draws alone as netCDF, for ArviZ or ``compare``.

        Raises
        ------
        BothwaysError
            If the ending is none of these, if there are no draws for ``.nc``, or if the write fails.
        """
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
        """Read a report that was saved as JSON.

        Parameters
        ----------
        path : str or path-like
            A ``.json`` file that ``save`` wrote.

        Returns
        -------
        Report
            It equals the one that was saved, and has its summary, distances and plots, but not its draws.

        Raises
        ------
        BothwaysError
            If the file cannot be read, is not a report, or is in a newer format than this version knows.
        """
        fields, cached = saved.read(path)
        report = cls(**fields, _make_marginals=partial(of_saved, cached["_panels"]))
        vars(report).update(cached)  # A cached_property looks there before it computes anything.
        return report

    def __repr__(self) -> str:
        return for_stdout(text.render(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Report) and saved.plain_fields(self) == saved.plain_fields(other)

    def __hash__(self) -> int:
        return hash((self.verdict, self.title, self.reason))

    def __bool__(self) -> bool:
        """Return whether the verdict is "agree", so that ``assert check(...)`` passes on no other."""
        return self.verdict == Verdict.AGREE

    def _repr_html_(self) -> str:
        return self._html(whole_page=False)

    def _html(self, *, whole_page: bool) -> str:
        from bothways._report.page import render

        return render(self, whole_page=whole_page)

    @cached_property
    def _panels(self) -> list[Panel]:
        """The numbers behind the default plots, in JSON's types."""
        return saved.plain([*self._make_panels(), *self._make_marginals(None)])

    @cached_property
    def _shortcuts(self) -> dict[str, Any]:
        """ML and MAP beside full Bayes, in JSON's types. It is empty for most problems."""
        return saved.plain(self._make_shortcuts())


def checked_ending(path: Any) -> str:
    """Return a path's ending in lower case. Raise unless a report can be saved under that ending."""
    ending = Path(path).suffix.lower() if isinstance(path, str | PathLike) else ""
    if ending not in (".json", ".html", ".htm", ".nc"):
        raise BothwaysError(f"{path}: a report is saved as .json or .html, and its draws as .nc")
    return ending


def report_of_error(title: str, error: Exception) -> Report:
    """Return the inconclusive report that stands in a batch for a check that raised ``error``."""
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
    """Return the versions of Python and of the installed libraries on which a result depends."""
    versions = {"python": python_version()}
    for name in ("bothways", "pymc", "pytensor", "arviz", "numpy", "scipy", "numba"):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return FrozenDict(versions)
