"""That new observations follow a predictive distribution."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from bothways._assertions.laws import dependence
from bothways._assertions.laws.marginals import Rounding, of_marginal
from bothways._assertions.plan import Labels, Prediction, Side
from bothways._core.assertion import Assertion, ByDraws, Explanation, Part, Untestable
from bothways._core.draws import Draws
from bothways._core.errors import BothwaysError
from bothways._core.laws import Joint, Law
from bothways._core.quantities import Quantities, flat
from bothways._core.target import Target
from bothways._judge import diagnosis

MOST_VALUES = 5000  # In one draw of a new observation, if bothways is to draw it.
MOST_ALIKE = 8  # Of elements said to share one law, those that look least like it are tested.


def of_new(
    name: str,
    law: Callable[[], Law],
    labels: Labels,
    *,
    required: bool,
    follows_from: Sequence[Assertion] = (),
    typed: bool = False,
    rounding: Rounding = np.zeros_like,
) -> Assertion:
    """That the predictive draws of a variable have a law. One of no shape stands for every element."""
    variable = f"predicted {name}"

    def quantities(draws: Draws) -> Iterator[Quantities]:
        if name not in draws.predicted:
            advice = f"Predict a variable that the model can draw, with at most {MOST_VALUES:,} values."
            raise Untestable("the draws have none", advice)
        given, shape = law(), draws.predicted[name].shape[2:]
        if given.shape not in ((), shape) and not math.prod(given.shape) == math.prod(shape) == 1:
            raise BothwaysError(
                f"the predictive of {name} has shape {given.shape} but the variable has shape {shape}; "
                "give a distribution of that shape, or one for all elements"
            )
        names, values = [f"predicted {n}" for n in labels(name, shape)], flat(draws.predicted[name])
        if given.marginal:
            chosen = slice(None) if given.shape else _least_alike(given, draws.resample(values))
            some = np.array(names, object)[chosen].tolist()
            for q in of_marginal(
                variable,
                given.marginal,
                some,
                partial(_chosen, name, chosen),
                draws,
                rounding=rounding,
                print_precision=draws.print_precision.get(name),
            ):
                yield replace(q, passed_over=len(q.names) * (len(names) - len(some)) // len(some))
        if isinstance(given, Joint) and dependence.has_dependence(given):
            yield from dependence.within(variable, given, names, lambda _: values)

    def explain(draws: Draws, proved: bool) -> Explanation:
        if (marginal := law().marginal) is None:
            return Explanation()
        names = [f"predicted {element}" for element in labels(name, marginal.shape)]
        return diagnosis.from_draws(names, marginal, draws.predicted[name], suggest=typed and not proved)

    test = ByDraws(quantities, explain)
    return Assertion(
        f"predictive draws of {name}",
        Part.PREDICTIVE,
        test,
        required=required,
        follows_from=tuple(follows_from),
        predicted=(name,),
    )


def prediction(name: str, side: Side, data: Mapping[str, np.ndarray] | None = None) -> Prediction:
    """Draws of a new observation by the model, perhaps at new data."""

    @cache
    def target() -> Target:
        return side().target.with_data(data) if data else side().target

    def size() -> int:
        found = target().predicted_size(name) or 0
        return found if found <= MOST_VALUES else 0

    return Prediction(size, lambda posterior, rng: target().predict(name, posterior, rng))


def _chosen(name: str, elements: slice | np.ndarray, draws: Draws) -> np.ndarray:
    return flat(draws.predicted[name])[..., elements]


def _least_alike(law: Law, values: np.ndarray) -> np.ndarray:
    assert law.marginal
    cuts = np.unique(law.marginal.ppf(np.array([0.025, 0.16, 0.5, 0.84, 0.975])))
    chances = law.marginal.cdf(cuts)
    gaps = [
        np.abs((values <= cut).mean(axis=(0, 1)) - p) / math.sqrt(max(p * (1 - p), 0.01))
        for cut, p in zip(cuts, chances, strict=True)
    ]
    return np.sort(np.argsort(-np.max(gaps, axis=0), kind="stable")[:MOST_ALIKE])
