"""What is asked of a posterior. A query gathers a little at every weighted point, and makes a law of it."""

from bothways._exact.graph.posterior.queries.choice import query_of, query_of_law
from bothways._exact.graph.posterior.queries.components import ComponentQuery, GroupQuery
from bothways._exact.graph.posterior.queries.query import Query, Result

__all__ = ["ComponentQuery", "GroupQuery", "Query", "Result", "query_of", "query_of_law"]
