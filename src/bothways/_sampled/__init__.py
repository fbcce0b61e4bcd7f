"""The sampled side: PyMC models and samplers. It never imports the exact side."""
