"""The sampled side of a network with unknown tables: its PyMC model, and data augmentation."""
