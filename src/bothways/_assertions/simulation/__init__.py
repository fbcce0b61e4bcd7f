"""Tests of a sampler that need no exact answer, most of them on data simulated from the model."""
