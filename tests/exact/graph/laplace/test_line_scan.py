"""The survey of a log density along one line."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special

from bothways._exact.graph.laplace.integrand import Integrand
from bothways._exact.graph.laplace.scan import Line, Scan

from specimens.solver.graphs import factor_graph


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def scan_of(log_density):
    with pm.Model() as model:
        pm.Potential("density", log_density(pm.Flat("x")))
    integrand = Integrand(*factor_graph(model))
    line = Line(integrand, integrand.starts[0], 0)
    return Scan.of(line, line.landmarks(integrand.margins(integrand.model_nodes)).places, 2048)


@pytest.mark.parametrize(("centre", "sd"), [(0.0, 1e-12), (1e9, 1.0), (-3.0, 1e9)])
def test_a_peak_is_measured_in_any_units(centre, sd):
    scan = scan_of(lambda x: -(((x - np.float64(centre)) / np.float64(sd)) ** 2) / 2)
    (peak,), (width,) = scan.peaks(depth=36)
    assert abs(peak - centre) < 0.1 * sd
    assert width == pytest.approx(sd, rel=0.1)
    assert scan.log_total == pytest.approx(np.log(sd * np.sqrt(2 * np.pi)), abs=0.01)


def test_a_pole_does_not_outweigh_the_bulk():
    scan = scan_of(lambda x: -abs(x) - 0.7 * pt.log(abs(x)))
    assert scan.log_total == pytest.approx(np.log(2 * special.gamma(0.3)), abs=0.05)


def test_a_steep_kink_is_not_taken_for_rounding():
    scan = scan_of(lambda x: -(x**2) / 2 + pt.log1p(1e9 * pt.maximum(0, 1 - abs(x - 3.21) / 1e-7)))
    assert scan.places[-1] > 1e9
