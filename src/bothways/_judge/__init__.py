"""Holds draws and densities against an exact answer. It knows no model family."""
