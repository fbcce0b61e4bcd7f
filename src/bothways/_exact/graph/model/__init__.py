"""A PyMC model as a factor graph: variables with their supports, factors, and data."""
