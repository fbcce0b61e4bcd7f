"""Bambi's PyMC model, rewritten in the variables that its ``fit`` returns.

Bambi samples an intercept c of centred predictors, and returns a = c - mean(X) b. It samples standard normal
offsets z, and returns the group effects u = sigma z without them. Here a and u are the free variables, and
c and z are their transformed values. So the joint law is the same, and a sampler moves where Bambi's does.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.distributions.distribution import support_point
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.transforms import Transform
from pytensor.compile import ViewOp
from pytensor.scalar import Mul

from bothways._core.setting import BAMBI_ROWS, REWRITTEN_ROWS
from bothways._model.views import view_of

ColumnMeans = Mapping[str, Mapping[str, np.ndarray]]  # By intercept, and then by term.


@dataclass(frozen=True, eq=False)
class Centred(Transform):
    """The transform of an uncentred intercept, which gives the value that Bambi's sampler moves.

    It adds the shift, which is the variable's input at ``place``, and then applies ``inner``, the transform
    of Bambi's ``prior``.
    """

    place: int
    prior: Any
    inner: Transform | None
    name = "centred"
    ndim_supp = 0

    def forward(self, value: Any, *inputs: Any) -> Any:
        centred = value + inputs[self.place]
        return self.inner.forward(centred, *self.prior.owner.inputs) if self.inner else centred

    def backward(self, value: Any, *inputs: Any) -> Any:
        centred = self.inner.backward(value, *self.prior.owner.inputs) if self.inner else value
        return centred - inputs[self.place]

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return self.inner.log_jac_det(value, *self.prior.owner.inputs) if self.inner else pt.zeros_like(value)


@dataclass(frozen=True)
class LessItsMean(Transform):
    """Subtract a normal variable's mean. For an intercept, that centres it."""

    name = "centred"
    ndim_supp = 0

    def forward(self, value: Any, *inputs: Any) -> Any:
        return value - inputs[-2]

    def backward(self, value: Any, *inputs: Any) -> Any:
        return value + inputs[-2]

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.zeros_like(value)


@dataclass(frozen=True)
class Standardised(Transform):
    """Divide a normal variable by its sd."""

    name = "standardised"
    ndim_supp = 0

    def forward(self, value: Any, *inputs: Any) -> Any:
        return value / inputs[-1]

    def backward(self, value: Any, *inputs: Any) -> Any:
        return value * inputs[-1]

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.log(inputs[-1]) + pt.zeros_like(value)


def as_reported(model: pm.Model, centres: ColumnMeans) -> pm.Model:
    """Return a copy of Bambi's model whose free variables are those that its ``fit`` returns.

    ``centres`` has, for each intercept, the column means of each term beside it.
    """
    coords = {_renamed_dim(dim): labels for dim, labels in model.coords.items()}
    coords.setdefault(REWRITTEN_ROWS, (0,))  # It marks the model. Bambi 0.13 names its rows otherwise.
    with pm.Model(coords=coords, model=None) as new:
        rewriter = _Rewriter(model, new, centres)
        for variable in (*model.basic_RVs, *model.deterministics, *model.potentials):
            if variable not in rewriter.offsets:
                rewriter.copy(variable)
    return new


def for_solving(model: pm.Model) -> pm.Model:
    """Return a view of a model without the transforms that only help a sampler.

    The solver cannot integrate out a variable that another's transform reads.
    """
    dropped = {
        variable: None
        for variable, transform in model.rvs_to_transforms.items()
        if type(transform) in (LessItsMean, Standardised)
    }
    return view_of(model, rvs_to_transforms={**model.rvs_to_transforms, **dropped}) if dropped else model


class _Rewriter:
    """Copies one model's variables into another, each after its parents."""

    def __init__(self, old: pm.Model, new: pm.Model, centres: ColumnMeans) -> None:
        self._old = old
        self._new = new
        self._centres = centres
        self._copies: dict[Any, Any] = {}
        scales = {v: _scale_of(v, old) for v in old.deterministics}
        self._scales = {effect: scale for effect, scale in scales.items() if scale is not None}
        self.offsets = {old[f"{effect.name}_offset"]: effect for effect in self._scales}

    def copy(self, variable: Any) -> Any:
        """Return what stands for a variable in the new model."""
        if variable not in self._copies:
            self._copies[variable] = self._make_copy(variable)
        return self._copies[variable]

    def _make_copy(self, variable: Any) -> Any:
        """Build what stands for a variable, and register it in the new model if it has a name there."""
        old = self._old
        name = variable.name
        if variable.owner is None:
            return variable
        if old.named_vars.get(name) is not variable:
            return self._step(variable)
        dims = tuple(map(_renamed_dim, old.named_vars_to_dims.get(name, ()))) or None
        if name in self._centres:
            return self._intercept(variable, dims)
        if variable in self._scales:
            return self._effect(variable, dims)
        if (effect := self.offsets.get(variable)) is not None:  # A Potential reads it.
            return self.copy(effect) / self.copy(self._scales[effect])
        if variable in old.deterministics:
            return pm.Deterministic(name, self._step(variable), dims=dims)
        if variable in old.potentials:
            return pm.Potential(name, self._step(variable), dims=dims)
        if variable in old.observed_RVs:
            observed = old.rvs_to_values[variable].data
            return self._new.register_rv(self._step(variable), name, observed=observed, dims=dims)
        return self._new.register_rv(
            self._step(variable),
            name,
            dims=dims,
            default_transform=old.rvs_to_transforms[variable],
            initval=old.rvs_to_initial_values[variable],
        )

    def _step(self, variable: Any) -> Any:
        """Return the operation that makes a variable, applied to the copies of its inputs."""
        inputs = [self.copy(source) for source in variable.owner.inputs]
        return variable.owner.clone_with_new_inputs(inputs, strict=False).outputs[variable.index]

    def _intercept(self, variable: Any, dims: Any) -> Any:
        """Register the uncentred intercept, and return the centred one."""
        shares = [
            _weighted_sum(means, self.copy(self._old[term]), variable.ndim)
            for term, means in self._centres[variable.name].items()
        ]
        shift = pt.add(*shares)
        prior = self._step(variable)
        inner = self._old.rvs_to_transforms[variable]
        if isinstance(prior.owner.op, pm.Normal) and inner is None:  # The solver can prove more of this form.
            mean, sd = prior.owner.inputs[-2:]
            free = pm.Normal(variable.name, mean - shift, sd, dims=dims, default_transform=LessItsMean())
            return free + shift
        law = _shifted(prior, shift)
        transform = Centred(law.owner.inputs.index(shift), prior, inner)
        return self._new.register_rv(law, variable.name, dims=dims, default_transform=transform) + shift

    def _effect(self, variable: Any, dims: Any) -> Any:
        """Register a group effect as a free normal variable, in place of its offset, and return it."""
        scale = self._scales[variable]
        old = self._old
        source = scale if scale in old.free_RVs else scale.owner.inputs[0]
        is_positive = old.rvs_to_transforms.get(source) is transforms.log
        sd = self.copy(scale) if is_positive else abs(self.copy(scale))
        return pm.Normal(variable.name, 0, sd, dims=dims, default_transform=Standardised())


def _shifted(prior: Any, shift: Any) -> Any:
    """Return the distribution of a variable less a shift of the same shape."""
    shape = tuple(prior.shape.eval().tolist())
    resized = change_dist_size(prior, shape)  # The model's own lengths may not enter an inner graph.
    return pm.CustomDist.dist(
        shift,
        dist=lambda shift, size: change_dist_size(resized, shape) - shift,
        logp=lambda value, shift: pm.logp(resized, value + shift),
        support_point=lambda rv, size, shift: support_point(resized) - shift,
        size=shape or None,
        class_name="Shifted",
    )


def _scale_of(effect: Any, model: pm.Model) -> Any:
    """Return sigma if a Deterministic is sigma times its offset, and otherwise None."""
    offset = model.named_vars.get(f"{effect.name}_offset")
    product = effect.owner.inputs[0].owner if isinstance(effect.owner.op, ViewOp) else None
    if offset is None or product is None or not isinstance(getattr(product.op, "scalar_op", None), Mul):
        return None
    return product.inputs[1] if len(product.inputs) == 2 and product.inputs[0] is offset else None


def _weighted_sum(means: np.ndarray, coefficients: Any, ndim: int) -> Any:
    """Return a term's share of the shift, which has ``ndim`` axes: one if the response has categories."""
    if coefficients.ndim <= ndim:
        return means.item() * coefficients
    return pt.dot(means, coefficients)


def _renamed_dim(dim: str) -> str:
    """Return a dim's new name. That of the observations differs, so that draws show their model."""
    return REWRITTEN_ROWS if dim == BAMBI_ROWS else dim
