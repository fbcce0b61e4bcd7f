"""Discrete networks as PyMC models, and a blocked Gibbs sampler for them."""
