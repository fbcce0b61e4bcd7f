"""A model's factor graph, for the tests of the solver's stages."""

from bothways._exact.graph.budget import Budget
from bothways._exact.graph.model.reading import read
from bothways._model.density import ModelDensity
from bothways._model.evaluation import interpreting
from bothways._model.graphs import ModelGraphs


def reading_of(model):
    """Return a model's ``Reading``, which holds its graphs, its density and a generous budget."""
    with interpreting():
        graphs = ModelGraphs(model)
        return read(graphs, ModelDensity(graphs), Budget(2e9, 600))


def factor_graph(model):
    """Return a model's factor graph with its data bound, and a generous budget."""
    reading = reading_of(model)
    with interpreting():
        return reading.at(), reading.budget
