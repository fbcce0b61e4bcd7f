"""Readers and writers of Bayesian networks, one for each format or library."""
