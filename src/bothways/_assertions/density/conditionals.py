"""That each of a claim's full conditionals is the model's, at many settings of the other variables."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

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

Block = tuple[str, ...]

SETTINGS, LEAST_SETTINGS = 24, 6
MOST_SINGLE = 1000  # Elements that are given one another. Each is then tried about ten times.
_SWEEPS = 3  # Through the conditionals, which carry half of the settings towards the posterior.
_REMOTE = 100  # Nats below the best setting. No chain goes there, so arithmetic may fail.
_SLIP_SETTINGS = 3  # At which a slip must fit before it is named.


def of_conditionals(claim: Claim, sampling: Sampling, rng: np.random.Generator) -> list[Assertion]:
    """An assertion for each conditional. None needs a chain."""
    conditionals = _Conditionals(claim, sampling, rng)
    return [
        Assertion(_title([block]), Part.DENSITY, Direct(partial(conditionals.outcome, block)))
        for block in conditionals.functions
    ]


class _Failed(BothwaysError):
    """A conditional's arithmetic broke down, which is excused far from the posterior."""


class _Trial(NamedTuple):
    where: Slice
    law: Law
    rows: np.ndarray
    problem: str


class _Conditionals:
    def __init__(self, claim: Claim, sampling: Sampling, rng: np.random.Generator) -> None:
        self._claim, self._sampling, self._target, self._rng = claim, sampling, sampling.target, rng
        self._excused: dict[Block, str] = {}
        self.functions: dict[Block, Callable[..., Any]] = {
            key if isinstance(key, tuple) else (key,): function
            for key, function in claim.conditionals.items()
        }
        for name in {name for block in self.functions for name in block}.difference(self._target.free):
            raise BothwaysError(
                f"claim: {name} has no full conditional; give one of {listing(self._target.free)}"
            )

    def outcome(self, block: Block, *_: object) -> Outcome:
        """The reason for the verdict comes from one outcome, so each speaks for all that fared alike."""
        own = self._outcomes[block]
        alike = [other for other, outcome in self._outcomes.items() if outcome.status == own.status]
        if own.status == Status.CONTRADICTED:
            return replace(own, cause="; ".join(self._outcomes[other].cause for other in alike))
        if own.status == Status.CONFIRMED:
            provisos = "".join(self._outcomes[other].cause for other in alike)
            held = f"{_title(alike)} {'match' if alike[1:] else 'matches'} the model{provisos}"
            note = "That is the algebra alone; check_kernel tests the code that draws from it."
            whole = len(alike) == len(self.functions) and not (self._claim.posterior or self._claim.moments)
            return replace(own, cause=held, notes=(*own.notes, note if whole else f"T{held[1:]}."))
        return own

    @cached_property
    def _outcomes(self) -> dict[Block, Outcome]:
        if noise := self._target.noise:
            raise Untestable(f"the model's log density is random ({noise})", "Check it on all the data.")
        return {block: self._tested(block) for block in self.functions}

    def _tested(self, block: Block) -> Outcome:
        proviso, (trials, wrong) = "", _until_wrong(self._trials(block, Slice.probes))
        if wrong and self._reads_itself(wrong[0]):
            if len(wrong[0].where.own) > MOST_SINGLE:
                cause = (
                    f"it reads its own variable, and over {MOST_SINGLE:,} elements cannot be tried in turn"
                )
                return Outcome(Status.UNTESTED, cause, advice="Check a smaller version of the model.")
            trials, wrong = _until_wrong(self._trials(block, Slice.single_probes))
            proviso = f", if the elements of {block[0]} are drawn one at a time"
        if wrong:
            return self._explained(block, wrong)
        if trials < LEAST_SETTINGS:
            cause = "too few settings were found at which the model's density is positive and precise"
            return Outcome(
                Status.UNTESTED, cause, advice="Set initval to a possible point, or centre the data."
            )
        excused = self._excused.get(block)
        notes = (f"Far from the posterior, and so left out, {excused}.",) if excused else ()
        return Outcome(Status.CONFIRMED, proviso, notes)

    def _trials(self, block: Block, probes: Callable[..., np.ndarray]) -> Iterator[_Trial]:
        """At each setting where the comparison is sharp. Those near the posterior come first."""
        done, failures = 0, []
        for spare in (False, True):
            for setting, remote in self._explored if spare else self._settings:
                where = Slice(self._target, block, setting)
                try:
                    law = self._law(where)
                except _Failed as failure:
                    if not remote:
                        raise BothwaysError(str(failure)) from failure.__cause__
                    failures.append(failure)
                    self._excused[block] = str(failure)
                    continue
                if _is_discrete(law) != (where.own.dtype.kind != "f"):
                    kinds = ("a continuous", "a discrete")[:: 1 if _is_discrete(law) else -1]
                    yield _Trial(
                        where, law, where.own[None], "it gives {1} law for {0} variable".format(*kinds)
                    )
                    return
                result = where.compared(law, rows := probes(where, law, self._rng))
                if result and result.problem and remote and result.spread < MOST_ROUNDING:
                    continue  # A right formula may lose digits out there.
                if result and (result.problem or result.allowance <= MOST_ROUNDING):
                    done += 1
                    yield _Trial(where, law, rows, result.problem)
            if done >= LEAST_SETTINGS:
                return
        if failures:
            raise BothwaysError(str(failures[0])) from failures[0].__cause__

    def _law(self, where: Slice) -> Law:
        def error(fault: str, kind: type[BothwaysError] = BothwaysError) -> BothwaysError:
            return kind(f"{_title([where.names])} fails at {place(where.setting, 0)}: {fault}")

        try:
            given = self.functions[where.names]({name: c.copy()[0] for name, c in where.setting.items()})
        except Exception as failure:
            # SciPy refuses a covariance that rounding has spoilt with a plain ValueError.
            if isinstance(failure, ArithmeticError | np.linalg.LinAlgError) or "definite" in str(failure):
                raise error(f"it raised {failure!r}", _Failed) from failure
            raise error(f"it raised {failure!r}; it takes a dict of {listing(where.setting)}") from failure
        try:
            law = read_law(self._claim.model, where.names, given, validated(self._claim).rounding)
        except BothwaysError as failure:
            raise error(str(failure).removeprefix("claim: "), _Failed) from None
        if not law.has_density:
            raise error("it must give a distribution, or probabilities that sum to 1", _Failed)
        shape = where.setting[where.names[0]].shape[1:] if len(where.names) == 1 else where.own.shape
        turned = sum(n > 1 for n in law.shape) > 1 and law.shape != shape
        if (law.shape or isinstance(law, Joint)) and (math.prod(law.shape) != len(where.own) or turned):
            raise error(f"it gives a law of shape {law.shape}, but the model's shape is {shape}")
        return law

    def _reads_itself(self, trial: _Trial) -> bool:
        """Whether it is a law of each element given the others, as in a single-site sampler."""
        where, law = trial.where, trial.law
        if isinstance(law, Joint) or len(where.own) == 1 or len(trial.rows) == 1:
            return False
        for other, _ in self._settings[1:4]:
            moved = replace(where, setting={**where.setting, **{name: other[name] for name in where.names}})
            with suppress(BothwaysError):
                other_logs = self._law(moved).log_density(trial.rows)
                if not np.array_equal(law.log_density(trial.rows), other_logs, equal_nan=True):
                    return True
        return False

    def _explained(self, block: Block, wrong: list[_Trial]) -> Outcome:
        where, law, _, problem = wrong[0]
        slips = {trial.where.slip(trial.law, self._rng) for trial in wrong}
        slip = slips.pop() if len(slips) == 1 else ""
        cause = f"{_title([block])} is wrong"
        if slip:
            cause += f": the numbers fit if {slip}"
        elif "mass where the model's is zero" in problem:
            cause += ": it allows impossible values, as if a truncation were ignored"
        others = {name: column for name, column in where.setting.items() if name not in block}
        there = f" at {place(others, 0)}" if others else ""
        notes = [f"For {listing(block)}{there}, {problem.replace('the exact density', 'the conditional')}."]
        element, parameters = where.wrong_parameters(law) if len(block) == 1 else (0, [])
        if parameters:
            name = self._target.coords.names(block[0], self._target.shapes[block[0]])[element]
            pairs = (f"{key} {given:.6g} where the model has {true:.6g}" for key, given, true in parameters)
            notes.append(f"There it gives {name} the {', and the '.join(pairs)}.")
        return Outcome(Status.CONTRADICTED, cause, tuple(notes))

    @cached_property
    def _settings(self) -> list[tuple[Points, bool]]:
        """Points of the model, best first, and whether each is remote from the best."""
        points = possible_points(self._target, SETTINGS, self._rng)
        settings: list[Points] = [
            {name: column[[i]] for name, column in points.items()} for i in range(SETTINGS)
        ]
        heights = np.nan_to_num(self._target.log_joint(points), nan=-np.inf, neginf=-np.inf)
        for i in range(SETTINGS):
            if i % 2 or heights[i] == -np.inf:
                settings[i] = self._swept(settings[i], heights[i])
        return self._ranked({name: np.concatenate([s[name] for s in settings]) for name in points})

    @cached_property
    def _explored(self) -> list[tuple[Points, bool]]:
        """More settings, for a model whose scale the first ones missed."""
        try:
            return self._ranked(self._sampling.explore(SETTINGS, self._rng))
        except SamplingFailed:
            return []

    def _ranked(self, points: Points) -> list[tuple[Points, bool]]:
        heights = self._target.log_joint(points)
        order = [i for i in np.argsort(-heights) if np.isfinite(heights[i])]
        return [
            ({name: c[[i]] for name, c in points.items()}, heights[i] < heights[order[0]] - _REMOTE)
            for i in order
        ]

    def _swept(self, setting: Points, height: float) -> Points:
        """A wrong conditional may lead anywhere, so a move is kept only if it does not fall far."""
        for block in list(self.functions) * _SWEEPS:
            where = Slice(self._target, block, setting)
            with suppress(ValueError):  # The trials will meet any error at a possible point again.
                moved = where.at(where.drawn(self._law(where), 1, self._rng))
                if (new := self._target.log_joint(moved)[0]) > height - len(where.own) - _REMOTE / 10:
                    setting, height = moved, new
        return setting


def _until_wrong(trials: Iterator[_Trial]) -> tuple[int, list[_Trial]]:
    """How many trials were made, and the few that failed."""
    count = 0
    wrong: list[_Trial] = []
    for trial in trials:
        count, wrong = count + 1, wrong + [trial] * bool(trial.problem)
        if len(wrong) == _SLIP_SETTINGS:
            break
    return count, wrong


def _is_discrete(law: Law) -> bool:
    return law.marginal.discrete if law.marginal else hasattr(law.source, "logpmf")


def _title(blocks: list[Block]) -> str:
    names = (f"({', '.join(block)})" if block[1:] else block[0] for block in blocks)
    return f"the conditional{'s' * (len(blocks) > 1)} of {listing(names)}"
