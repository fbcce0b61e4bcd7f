"""Draws against a whole joint distribution: by exact draws where solve has an answer, else by its density."""
