"""Tests of draws against marginal and predictive laws, and against the draws of another sampler."""
