"""Exact inference on discrete networks, by enumeration and by variable elimination.

``solution``     Is the answer that a user holds. ``cases`` answers for each row of a table.
``queries``      Gets marginals, joints and maxima from either engine.
``enumeration``  Is the plain engine, and ``elimination`` the fast one.
``ordering``     Chooses an elimination order, which ``planning`` turns into a tree of contractions.
``passes``       Runs such a plan, with the arithmetic of ``contraction`` and ``scaling``.
``batches``      Runs one plan for many cases, and ``draws`` samples from one.
``chains``       Rewrites noisy tables as small ones, and ``gates`` does so for compound events.
"""
