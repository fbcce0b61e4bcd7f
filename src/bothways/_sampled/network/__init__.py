"""Discrete networks as PyMC models, and a blocked Gibbs sampler for them.

``posterior``  Fixes the evidence and numbers the variables. ``noisy`` breaks up wide noisy nodes.
``blocks``     Groups the variables, ``plan`` lays a sweep out, and ``kernel`` runs it.
``gibbs``      Chooses among such plans by pilot chains, which begin at ``starts``.
``model``      Builds the PyMC model. ``density`` evaluates it, and ``reading`` reads a network back from it.
``step``       Offers the sampler to PyMC, and ``pymc_steps`` runs PyMC's own steps.
``sampler``    Offers either to ``check`` and ``sample``, with ``target``.
"""
