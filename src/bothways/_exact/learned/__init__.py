"""The posterior of a network's tables, given cases that may have blanks.

``likelihood``  Splits the cases into counts, and blocks of rows that blanks tie together.
``mixture``     Solves a block with few blanks, as a finite mixture of Dirichlet laws.
``numerical``   Hands the other blocks to the solver of PyMC models. Only this imports PyMC.
``em``          Finds a block's modes.
``part``        Defines what both kinds of solution offer, and joins their marginals.
``new_case``    Predicts a new case.
``solve``       Runs all those, and ``answer`` is what the user holds.
"""
