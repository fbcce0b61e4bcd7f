"""Faults to plant in the solver, so that tests can show them being caught."""

import numpy as np

from bothways._exact.graph import audit
from bothways._exact.graph.laplace.scan import Line


def hide_places(monkeypatch, beyond):
    """Keep every scan of a line from looking past some place, unless it is given a hint."""
    call = Line.__call__

    def blinkered(line, places):
        is_hidden = (places > beyond) & (not len(line.integrand.hints))
        return np.where(is_hidden, -np.inf, call(line, places))

    monkeypatch.setattr(Line, "__call__", blinkered)


def blind_the_audit(monkeypatch):
    """Let missed mass through."""
    monkeypatch.setattr(audit, "check_coverage", lambda *_: None)
