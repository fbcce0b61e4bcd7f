"""Importance sampling on randomised Sobol points, for up to about a hundred continuous dimensions.

Points come from a proposal q, and each has the weight p/q. Independent scrambles of Sobol's sequence give
independent replicates of every figure, and their spread gives a confidence bound. The seeds are fixed, and
there is no Markov chain.

- ``chart`` chooses the coordinates.
- ``surface``, ``modes``, ``corners`` and ``branches`` find the mass, and ``rays`` tests the tails.
  ``search`` runs them. ``outlying`` sets apart what is faint and far, and fits it by itself.
- ``flow`` is the proposal for one mode. ``hierarchy`` and ``two_level`` make one for a hierarchy.
- ``proposal`` mixes those, ``adaptation`` fits the mixture, and ``step`` is both halves of the protocol.

Reference: Owen, "Practical quasi-Monte Carlo integration" (2023), chapter 17.
"""

from bothways._exact.graph.methods.importance.step import MAX_DIMENSION, match, match_dear

__all__ = ["MAX_DIMENSION", "match", "match_dear"]
