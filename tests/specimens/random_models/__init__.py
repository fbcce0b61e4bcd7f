"""Random small PyMC models, each with a reference found by brute force on PyMC's own log density.

`random_model(seed)` gives a case, and `judge(case)` holds `bw.solve` against its reference. Only `verdict`
imports bothways. Run `python benchmarks/random_models.py --count 2000 --jobs 2` for the long test.

| Module | Job |
|---|---|
| `sketch` | What the generator knows by construction: supports, kinks, tails |
| `priors`, `likelihoods`, `features` | The parts of a model |
| `singles`, `pairs`, `counts` | Recipes: one continuous parameter, two, or a discrete one |
| `density` | PyMC's log density on a batch of points |
| `rules`, `reference` | A composite Gauss-Legendre rule, and the figures that it gives |
| `verdict` | The comparison of an answer with those figures |
"""

from .cases import Case, random_model
from .verdict import Outcome, find_misses, judge

__all__ = ["Case", "Outcome", "find_misses", "judge", "random_model"]
