"""Reading any sampler's draws, from files, tables and containers.

``reading`` is the way in, and runs these stages:

1. ``sources`` picks a reader: ``stan``, ``coda`` or ``tables`` (each over ``text``), ``ensembles`` or
   ``groups``. Each gives a ``raw.RawDraws``. ``origin`` asks whether a container was made for this model,
   and ``smc`` reads any log evidence that it reports.
2. ``naming`` applies the user's names and sets the sampler's statistics apart, and ``weights`` finds weights.
3. The burn-in is dropped, the chains are joined, and columns such as ``beta[1]`` become arrays.
4. ``fitting`` puts the variables in the form that an answer needs, with ``states`` and ``arrays``.
"""
