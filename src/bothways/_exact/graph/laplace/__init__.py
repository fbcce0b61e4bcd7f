"""The shape of a log density in a few coordinates: its modes, its curvature and its tails."""
