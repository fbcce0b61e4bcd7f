"""From a seed to a model, its description and its reference."""

from dataclasses import dataclass

import numpy as np
import pymc as pm

from . import counts, pairs, singles
from .reference import Reference, brute_force
from .sketch import Sketch, pick

RECIPES = [singles.RECIPES, pairs.RECIPES, counts.RECIPES]
SHARES = [0.65, 0.20, 0.15]


@dataclass(frozen=True)
class Case:
    """A random model, what was planted in it, and its posterior by brute force."""

    model: pm.Model
    sketch: Sketch
    reference: Reference

    @property
    def description(self):
        """One line that says what the model is made of."""
        return self.sketch.description


def random_model(seed):
    """Return the case of this seed. The model is the same under every version of PyMC."""
    rng = np.random.default_rng(seed)
    recipe = pick(rng, RECIPES[rng.choice(len(SHARES), p=SHARES)])
    with pm.Model() as model:
        sketch = recipe(rng)
    return Case(model, sketch, brute_force(model, sketch))
