"""Tests of posterior predictive draws against a known predictive distribution.

They are the tests of a marginal and of a multivariate law, made on new observations: each average, less its
exact expectation, is zero if the draws are right. They catch a predictive that plugs in a point estimate, or
that leaves out the noise.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from bothways._assertions.laws import dependence
from bothways._assertions.laws.marginals import Rounding, of_marginal
from bothways._assertions.plan import ElementLabeller, Prediction, SampledSide
from bothways._core.assertion import Assertion, ByDraws, Explanation, Part, Untestable
from bothways._core.draws import Draws
from bothways._core.errors import BothwaysError
from bothways._core.laws import Joint, Law
from bothways._core.marginal import Marginal
from bothways._core.quantities import Quantities, flat
from bothways._core.target import Target
from bothways._judge import diagnosis

MOST_VALUES = 5000  # In one draw of a new observation, if bothways is to draw it.
_MOST_ALIKE = 8  # Of elements said to share one law, so many that look least like it are tested.
_LEAST_VARIANCE = 0.01  # Of an indicator, so that a rare event does not decide which those are.


def of_predictive(
    name: str,
    law: Callable[[], Law],
    labels: ElementLabeller,
    *,
    required: bool,
    follows_from: Sequence[Assertion] = (),
    typed: bool = False,
    rounding: Rounding = np.zeros_like,
) -> Assertion:
    """Return the assertion that the predictive draws of a variable follow the law that ``law()`` gives.

    A scalar law stands for every element. If the user ``typed`` it, a contradiction is searched for the usual
    mistakes in a formula.
    """
    variable = f"predicted {name}"

    def quantities(draws: Draws) -> Iterator[Quantities]:
        if name not in draws.predicted:
            advice = f"Predict a variable that the model can draw, with at most {MOST_VALUES:,} values."
            raise Untestable("the draws have none", advice)
        stated = law()
        shape = draws.predicted[name].shape[2:]
        is_one_number = math.prod(stated.shape) == math.prod(shape) == 1
        if stated.shape not in ((), shape) and not is_one_number:
            raise BothwaysError(
                f"the predictive of {name} has shape {stated.shape} but the variable has shape {shape}; "
                "give a distribution of that shape, or one for all elements"
            )
        names = [f"predicted {element}" for element in labels(name, shape)]
        values = flat(draws.predicted[name])
        if stated.marginal:
            chosen = slice(None) if stated.shape else _least_alike(stated.marginal, draws.resample(values))
            chosen_names = np.array(names, object)[chosen].tolist()
            left_out = len(names) - len(chosen_names)
            for tested in of_marginal(
                variable,
                stated.marginal,
                chosen_names,
                partial(_predicted_elements, name, chosen),
                draws,
                rounding=rounding,
                print_precision=draws.print_precision.get(name),
            ):
                yield replace(tested, passed_over=len(tested.names) * left_out // len(chosen_names))
        if isinstance(stated, Joint) and dependence.has_dependence(stated):
            yield from dependence.within(variable, stated, names, lambda _: values)

    def explain(draws: Draws, is_proved: bool) -> Explanation:
        if (marginal := law().marginal) is None:
            return Explanation()
        names = [f"predicted {element}" for element in labels(name, marginal.shape)]
        return diagnosis.from_draws(names, marginal, draws.predicted[name], suggest=typed and not is_proved)

    return Assertion(
        f"predictive draws of {name}",
        Part.PREDICTIVE,
        ByDraws(quantities, explain),
        required=required,
        follows_from=tuple(follows_from),
        predicted=(name,),
    )


def prediction(name: str, side: SampledSide, data: Mapping[str, np.ndarray] | None = None) -> Prediction:
    """Return how the model draws new values of an observed variable, at new ``data`` if there are any."""

    @cache
    def target() -> Target:
        return side().target.with_data(data) if data else side().target

    def size() -> int:
        """Return the number of values in one draw, or 0 if it cannot or should not be drawn."""
        count = target().predicted_size(name) or 0
        return count if count <= MOST_VALUES else 0

    return Prediction(size, lambda posterior, rng: target().predict(name, posterior, rng))


def _predicted_elements(name: str, elements: slice | np.ndarray, draws: Draws) -> np.ndarray:
    return flat(draws.predicted[name])[..., elements]


def _least_alike(marginal: Marginal, values: np.ndarray) -> np.ndarray:
    """Return the elements of (chain, draw, element) values whose cdfs are farthest from a scalar law's."""
    cuts = np.unique(marginal.ppf(np.array([0.025, 0.16, 0.5, 0.84, 0.975])))
    chances = marginal.cdf(cuts)
    gaps = [
        np.abs((values <= cut).mean(axis=(0, 1)) - p) / math.sqrt(max(p * (1 - p), _LEAST_VARIANCE))
        for cut, p in zip(cuts, chances, strict=True)
    ]
    return np.sort(np.argsort(-np.max(gaps, axis=0), kind="stable")[:_MOST_ALIKE])
