"""The exact posterior of a PyMC model. The manual's page on the solver follows one model through it.

    pm.Model -> FactorGraph -> Plan -> Posterior -> Marginals -> audit -> ModelSolution

``solve``      Runs the stages below, and holds the only retry loop.
``sweep``      Runs them once for many data sets of a small model.
``model``      Reads the model as variables and factors, with ``expr``, a NumPy expression graph.
``planner``    Chooses steps. A step removes some variables, and leaves their integral as a factor.
``methods``    Offer steps, through ``protocol``. Numerical ones use ``laplace`` to find the mass.
``posterior``  Gives marginals, draws and predictives, from the protocol alone.
``audit``      Holds the answer to PyMC's own log density.
``answer``     Is what the user holds.

For the eight schools, the Gaussian method removes ``mu`` and ``theta`` and leaves a factor of ``tau``. The
line method integrates that. Each marginal of ``theta`` is then a mixture of normal laws over the points of
``tau``.

Values are arrays shaped (point, probe, ...), where either leading axis may have length one. The *points* run
over values of the variables that remain, and the *probes* over values that a step tries for its own.
"""
