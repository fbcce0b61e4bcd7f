"""The steps from a problem to a report. Only here do the exact and sampled sides meet."""
