"""Laws that keep a name when a step's variables are integrated out of their parameters."""

from bothways._exact.graph.expr.nodes import Node, constant, elementwise
from bothways._exact.graph.posterior.joint import Posterior
from bothways._exact.graph.protocol import NamedLaw, Step, TableLaw


def simplified(law: NamedLaw, posterior: Posterior) -> NamedLaw | TableLaw:
    """Return the same law with as many closed-form steps integrated out as leave it a name."""
    for place, step in enumerate(posterior.closed_forms):
        if not step.touches(*law.parameters):
            continue
        compound = _compound(law, step)
        if isinstance(compound, TableLaw):
            is_final = not any(
                later.touches(compound.probabilities) for later in posterior.closed_forms[place:]
            )
            return compound if is_final else law
        if compound is None:
            break
        law = compound
    return law


def _compound(law: NamedLaw, step: Step) -> NamedLaw | TableLaw | None:
    if law.family == "point":
        return step.law(law.parameters[0])
    if law.family == "norm":
        return _normal(law.parameters[0], law.parameters[1], step)
    if law.family == "lognorm":
        return _log_normal(law, step)
    *others, last = law.parameters
    if law.family not in ("binom", "bernoulli", "poisson") or step.touches(*others):
        return None
    match law.family, step.law(last):
        case "binom", NamedLaw("beta", (a, b)):
            return NamedLaw("betabinom", (others[0], a, b))
        case "bernoulli", NamedLaw("beta", (a, b)):
            return NamedLaw("bernoulli", (elementwise("truediv", a, elementwise("add", a, b)),))
        case "poisson", NamedLaw("gamma", (shape, _, scale)):
            return NamedLaw(
                "nbinom", (shape, elementwise("reciprocal", elementwise("add", constant(1.0), scale)))
            )
    return None


def _log_normal(law: NamedLaw, step: Step) -> NamedLaw | None:
    """Return a log-normal law, if the logarithm of its scale is normal."""
    sd, location, scale = law.parameters
    if scale.kind != "exp" or step.touches(location):
        return None
    match _normal(scale.args[0], sd, step):
        case NamedLaw("norm", (mean, total_sd)):
            return NamedLaw("lognorm", (total_sd, location, elementwise("exp", mean)))
    return None


def _normal(mean: Node, sd: Node, step: Step) -> NamedLaw | None:
    """Return a normal law for a normal mean, and Student's t for an inverse gamma variance."""
    centre = step.law(mean) if step.touches(mean) else NamedLaw("point", (mean,))
    variance = elementwise("sqr", sd)
    match centre, step.law(variance) if step.touches(sd) else None:
        case NamedLaw("norm", (inner_mean, inner_sd)), _ if not step.touches(sd):
            total = elementwise("add", variance, elementwise("sqr", inner_sd))
            return NamedLaw("norm", (inner_mean, elementwise("sqrt", total)))
        case NamedLaw("point", (location,)), NamedLaw("invgamma", (shape, _, scale)):
            spread = elementwise("sqrt", elementwise("truediv", scale, shape))
            return NamedLaw("t", (elementwise("add", shape, shape), location, spread))
    return None
