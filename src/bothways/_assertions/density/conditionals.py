"""The test of a Gibbs sampler's full conditionals against the model's log density. It needs no chain.

A full conditional is proportional to the joint. So with the other variables held, the log joint less the
conditional's log density is constant, and its range over some values is zero. That is tested at many settings
of the other variables. It catches a mistake in the algebra: a rate given for a scale, a missing term of the
prior, or a truncation that was ignored.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from bothways._assertions.density.breakdowns import (
    ARITHMETIC_ERRORS,
    is_indefinite_matrix_error,
    is_math_domain_error,
)
from bothways._core.assertion import Assertion, Direct, Outcome, Part, Status, Untestable
from bothways._core.draws import Points
from bothways._core.errors import BothwaysError, SamplingFailed, listing
from bothways._core.laws import Joint, Law
from bothways._core.places import place
from bothways._core.sampler import Sampling
from bothways._judge.conditionals import Slice
from bothways._judge.density import MOST_ROUNDING
from bothways._model.simulation.starts import possible_points
from bothways._problems.claim import Claim, validated
from bothways._problems.claim_forms import read_law

BlockNames = tuple[str, ...]  # The variables that one conditional draws together.

_SETTINGS = 24  # That are tried.
_LEAST_SETTINGS = 6  # At which the comparison must be sharp, to confirm a conditional.
_MOST_SINGLE_SITE = 1000  # Elements that are given one another. Each is then tried about ten times.
_SWEEPS = 3  # Through the conditionals, which carry half of the settings towards the posterior.
_REMOTE = 100  # Nats below the best setting. No chain goes there, so arithmetic may fail.
_MOST_FALL = 10  # Nats by which a move in a sweep may lower the log joint, besides one for each element.
_MISTAKE_SETTINGS = 3  # At which a known mistake must fit before it is named.


def of_conditionals(claim: Claim, sampling: Sampling, rng: np.random.Generator) -> list[Assertion]:
    """Return an assertion for each of a claim's full conditionals."""
    conditionals = _Conditionals(claim, sampling, rng)
    return [
        Assertion(_title([block]), Part.DENSITY, Direct(partial(conditionals.outcome, block)))
        for block in conditionals.functions
    ]


class _Breakdown(BothwaysError):
    """A conditional's arithmetic broke down, which is excused far from the posterior."""


class _TrialPoint(NamedTuple):
    """One point of the model, and whether its density is far below that of the best."""

    point: Points
    is_remote: bool


class _Comparison(NamedTuple):
    """A conditional's ``law`` against the model's ``section`` at one setting, at some ``rows`` of values.

    ``problem`` says how they differ, and is empty if they do not. ``allows_impossible`` is true if the law
    has mass where the model has none.
    """

    section: Slice
    law: Law
    rows: np.ndarray
    problem: str
    allows_impossible: bool = False


class _Conditionals:
    """The tests of all of a claim's conditionals, which share their settings and are made together."""

    def __init__(self, claim: Claim, sampling: Sampling, rng: np.random.Generator) -> None:
        self._claim = claim
        self._sampling = sampling
        self._target = sampling.target
        self._rng = rng
        self._excused: dict[BlockNames, str] = {}  # The last breakdown of each at a remote setting.
        self.functions: dict[BlockNames, Callable[..., Any]] = {
            key if isinstance(key, tuple) else (key,): function
            for key, function in claim.conditionals.items()
        }
        named = {name for block in self.functions for name in block}
        if not_free := named.difference(self._target.free):
            raise BothwaysError(
                f"claim: {not_free.pop()} has no full conditional; give one of {listing(self._target.free)}"
            )

    def outcome(self, block: BlockNames, *_: object) -> Outcome:
        """Return the outcome for one conditional, with a cause that covers all that fared alike.

        The reason for the verdict comes from a single outcome, so each must speak for the others.
        """
        outcome = self._outcomes[block]
        alike = [other for other in self._outcomes if self._outcomes[other].status == outcome.status]
        causes = [self._outcomes[other].cause for other in alike]
        if outcome.status == Status.CONTRADICTED:
            return replace(outcome, cause="; ".join(causes))
        if outcome.status != Status.CONFIRMED:
            return outcome
        verb = "match" if len(alike) > 1 else "matches"
        cause = f"{_title(alike)} {verb} the model{''.join(causes)}"
        is_all_claimed = len(alike) == len(self.functions) and not (
            self._claim.posterior or self._claim.moments
        )
        if is_all_claimed:
            note = "That is the algebra alone; check_kernel tests the code that draws from it."
        else:
            note = f"{cause[0].upper()}{cause[1:]}."
        return replace(outcome, cause=cause, notes=(*outcome.notes, note))

    @cached_property
    def _outcomes(self) -> dict[BlockNames, Outcome]:
        if noise := self._target.noise:
            raise Untestable(f"the model's log density is random ({noise})", "Check it on all the data.")
        return {block: self._test(block) for block in self.functions}

    def _test(self, block: BlockNames) -> Outcome:
        """Return the outcome for one conditional alone. If it is confirmed, the cause is only a proviso."""
        proviso = ""
        count, wrong = _until_wrong(self._comparisons(block, Slice.probes))
        if wrong and self._is_single_site(wrong[0]):
            if len(wrong[0].section.current) > _MOST_SINGLE_SITE:
                cause = (
                    "it reads its own variable, "
                    f"and over {_MOST_SINGLE_SITE:,} elements cannot be tried in turn"
                )
                return Outcome(Status.UNTESTED, cause, advice="Check a smaller version of the model.")
            count, wrong = _until_wrong(self._comparisons(block, Slice.single_probes))
            proviso = f", if the elements of {block[0]} are drawn one at a time"
        if wrong:
            return self._contradiction(block, wrong)
        if count < _LEAST_SETTINGS:
            cause = "too few settings were found at which the model's density is positive and precise"
            advice = "Set initval to a possible point, or centre the data."
            return Outcome(Status.UNTESTED, cause, advice=advice)
        excused = self._excused.get(block)
        notes = (f"Far from the posterior, and so left out, {excused}.",) if excused else ()
        return Outcome(Status.CONFIRMED, proviso, notes)

    def _comparisons(self, block: BlockNames, probes: Callable[..., np.ndarray]) -> Iterator[_Comparison]:
        """Yield a comparison at each setting where it is sharp. Those near the posterior come first."""
        count = 0
        breakdowns = []
        for is_second_try in (False, True):
            for point, is_remote in self._explored_settings if is_second_try else self._first_settings:
                section = Slice(self._target, block, point)
                try:
                    law = self._law_at(section)
                except _Breakdown as breakdown:
                    if not is_remote:
                        raise BothwaysError(str(breakdown)) from breakdown.__cause__
                    breakdowns.append(breakdown)
                    self._excused[block] = str(breakdown)
                    continue
                if problem := _wrong_kind(law, section):
                    yield _Comparison(section, law, section.current[None], problem)
                    return
                rows = probes(section, law, self._rng)
                result = section.compared(law, rows)
                if result is None:
                    continue
                if result.problem and is_remote and result.spread < MOST_ROUNDING:
                    continue  # A right formula may lose digits out there.
                if result.problem or result.allowance <= MOST_ROUNDING:
                    count += 1
                    yield _Comparison(section, law, rows, result.problem, result.allows_impossible)
            if count >= _LEAST_SETTINGS:
                return
        if breakdowns:
            raise BothwaysError(str(breakdowns[0])) from breakdowns[0].__cause__

    def _law_at(self, where: Slice) -> Law:
        """Call the user's conditional at a setting, and return its law. Raise if it gives no fit one."""

        def message(fault: str) -> str:
            return f"{_title([where.names])} fails at {place(where.setting, 0)}: {fault}"

        point = {name: column.copy()[0] for name, column in where.setting.items()}
        try:
            returned = self.functions[where.names](point)
        except Exception as failure:
            # Rounding may spoil a covariance that is right in exact arithmetic.
            is_out_of_domain = is_math_domain_error(failure) or is_indefinite_matrix_error(failure)
            if isinstance(failure, ARITHMETIC_ERRORS) or is_out_of_domain:
                raise _Breakdown(message(f"it raised {failure!r}")) from failure
            fault = f"it raised {failure!r}; it takes a dict of {listing(where.setting)}"
            raise BothwaysError(message(fault)) from failure
        try:
            law = read_law(self._claim.model, where.names, returned, validated(self._claim).rounding)
        except BothwaysError as failure:
            raise _Breakdown(message(str(failure).removeprefix("claim: "))) from None
        if not law.has_density:
            raise _Breakdown(
                message("it must give a distribution, or probabilities that sum to 1, and not a grid")
            )
        if not law.shape and not isinstance(law, Joint):  # A scalar law stands for every element.
            return law
        shape = where.setting[where.names[0]].shape[1:] if len(where.names) == 1 else where.current.shape
        has_other_axes = sum(length > 1 for length in law.shape) > 1 and law.shape != shape
        if math.prod(law.shape) != len(where.current) or has_other_axes:
            fault = f"it gives a law of shape {law.shape}, but the model's shape is {shape}"
            raise BothwaysError(message(fault))
        return law

    def _is_single_site(self, comparison: _Comparison) -> bool:
        """Return whether a conditional reads its own variable, and so is of each element given the others."""
        section, law, rows = comparison.section, comparison.law, comparison.rows
        if isinstance(law, Joint) or len(section.current) == 1 or len(rows) == 1:
            return False
        for other in self._first_settings[1:4]:
            other_values = {name: other.point[name] for name in section.names}
            moved = replace(section, setting={**section.setting, **other_values})
            with suppress(BothwaysError):
                other_logs = self._law_at(moved).log_density(rows)
                if not np.array_equal(law.log_density(rows), other_logs, equal_nan=True):
                    return True
        return False

    def _contradiction(self, block: BlockNames, wrong: list[_Comparison]) -> Outcome:
        """Return the outcome for a wrong conditional, with any known mistake and any wrong parameter."""
        section, law, _, problem, allows_impossible = wrong[0]
        mistakes = {comparison.section.known_mistake(comparison.law, self._rng) for comparison in wrong}
        mistake = mistakes.pop() if len(mistakes) == 1 else ""
        cause = f"{_title([block])} is wrong"
        if mistake:
            cause += f": the numbers fit if {mistake}"
        elif allows_impossible:
            cause += ": it allows impossible values, as if a truncation were ignored"
        others = {name: column for name, column in section.setting.items() if name not in block}
        there = f" at {place(others, 0)}" if others else ""
        notes = [f"For {listing(block)}{there}, {problem.replace('the exact density', 'the conditional')}."]
        element, parameters = section.wrong_parameters(law) if len(block) == 1 else (0, [])
        if parameters:
            name = self._target.coords.names(block[0], self._target.shapes[block[0]])[element]
            clauses = [
                f"{parameter} {claimed:.6g} where the model has {true:.6g}"
                for parameter, claimed, true in parameters
            ]
            notes.append(f"There it gives {name} the {', and the '.join(clauses)}.")
        return Outcome(Status.CONTRADICTED, cause, tuple(notes))

    @cached_property
    def _first_settings(self) -> list[_TrialPoint]:
        """Points of the model, best first. Half of them, and any that is impossible, have been swept."""
        points = possible_points(self._target, _SETTINGS, self._rng)
        log_joints = np.nan_to_num(self._target.log_joint(points), nan=-np.inf, neginf=-np.inf)
        settings = []
        for i in range(_SETTINGS):
            point = _point_at(points, i)
            if i % 2 or log_joints[i] == -np.inf:
                point = self._swept(point, log_joints[i])
            settings.append(point)
        return self._ranked({name: np.concatenate([point[name] for point in settings]) for name in points})

    @cached_property
    def _explored_settings(self) -> list[_TrialPoint]:
        """More settings, for a model whose scale the first ones missed."""
        try:
            return self._ranked(self._sampling.explore(_SETTINGS, self._rng))
        except SamplingFailed:
            return []

    def _ranked(self, points: Points) -> list[_TrialPoint]:
        """Return the points at which the density is finite, the highest first."""
        log_joints = self._target.log_joint(points)
        order = [i for i in np.argsort(-log_joints) if np.isfinite(log_joints[i])]
        return [
            _TrialPoint(_point_at(points, i), log_joints[i] < log_joints[order[0]] - _REMOTE) for i in order
        ]

    def _swept(self, point: Points, log_joint: float) -> Points:
        """Return a point after a few Gibbs sweeps.

        A wrong conditional may lead anywhere, so a move is kept only if the log joint does not fall far.
        """
        for block in list(self.functions) * _SWEEPS:
            section = Slice(self._target, block, point)
            with suppress(ValueError):  # The comparisons will meet any error at a possible point again.
                moved = section.at(section.drawn(self._law_at(section), 1, self._rng))
                moved_log_joint = self._target.log_joint(moved)[0]
                if moved_log_joint > log_joint - len(section.current) - _MOST_FALL:
                    point, log_joint = moved, moved_log_joint
        return point


def _point_at(points: Points, index: int) -> Points:
    return {name: column[[index]] for name, column in points.items()}


def _until_wrong(comparisons: Iterator[_Comparison]) -> tuple[int, list[_Comparison]]:
    """Make comparisons until a few have failed. Return how many were made, and those that failed."""
    count = 0
    wrong = []
    for comparison in comparisons:
        count += 1
        if comparison.problem:
            wrong.append(comparison)
        if len(wrong) == _MISTAKE_SETTINGS:
            break
    return count, wrong


def _wrong_kind(law: Law, section: Slice) -> str:
    """Return the problem if just one of a law and its variable is discrete, and otherwise nothing."""
    is_discrete_law = law.marginal.discrete if law.marginal else hasattr(law.source, "logpmf")
    is_discrete_variable = section.current.dtype.kind != "f"
    if is_discrete_law == is_discrete_variable:
        return ""
    if is_discrete_law:
        return "it gives a discrete law for a continuous variable"
    return "it gives a continuous law for a discrete variable"


def _title(blocks: list[BlockNames]) -> str:
    """Return a name for some conditionals, such as "the conditionals of (a, b), tau"."""
    names = (f"({', '.join(block)})" if len(block) > 1 else block[0] for block in blocks)
    noun = "conditionals" if len(blocks) > 1 else "conditional"
    return f"the {noun} of {listing(names)}"
