"""Tests of draws against a whole joint distribution. ``assertion`` chooses between two routes.

Where ``solve`` has an answer, ``exact_draws`` makes a two-sample test against draws from it. Otherwise
``stein`` tests the draws by the density alone: with short steps (``steps``, ``flows``), with jumps between
modes (``jumps``, ``shells``), and with a search for modes that they missed (``missed_modes``, ``terrain``).
"""
