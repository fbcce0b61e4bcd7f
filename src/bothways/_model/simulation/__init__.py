"""Replicates of a PyMC model: parameters from the prior, and data from the likelihood given them."""
