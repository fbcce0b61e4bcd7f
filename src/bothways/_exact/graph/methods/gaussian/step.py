"""The step that integrates out a Gaussian block."""

from collections.abc import Sequence
from functools import cached_property, partial

from bothways._core.errors import listing
from bothways._exact.graph.budget import Budget
from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.forms import ProofRule
from bothways._exact.graph.expr.nodes import Node, Program, Values
from bothways._exact.graph.groups import Groups
from bothways._exact.graph.methods.gaussian.conditional import Normal
from bothways._exact.graph.methods.gaussian.homogeneity import Homogeneity
from bothways._exact.graph.methods.gaussian.proof import Proof, gaussian_variables
from bothways._exact.graph.methods.gaussian.quadratic import Product, linear_part, pooled, products
from bothways._exact.graph.methods.gaussian.system import System
from bothways._exact.graph.model.factor_graph import FactorGraph, GraphVariable, Role
from bothways._exact.graph.protocol import Cost, NamedLaw, Step

# About how many numbers the analysis holds for each coordinate, and how many copies of the precision exist.
NUMBERS_PER_COORDINATE, PRECISION_COPIES = 100, 6
# The factors are evaluated at zero, for refinement, and at the mode.
EVALUATIONS = 3


def match(graph: FactorGraph, budget: Budget) -> Step | None:
    """Offer to integrate out variables in which the log density is quadratic, given the others."""
    variables = gaussian_variables(graph, budget)
    if not any(variable.coordinate.size for variable in variables):
        return None
    return GaussianStep(graph, variables, budget)


class GaussianStep(Step):
    method = "Gaussian"

    def __init__(self, graph: FactorGraph, variables: Sequence[GraphVariable], budget: Budget) -> None:
        super().__init__(graph, variables, budget)
        self._inputs = [variable.coordinate for variable in variables]
        self._order = sum(source.size for source in self._inputs)
        self._description = f"a Gaussian block of {self._order:,} dimensions"
        self._proof = Proof(self._inputs, budget)
        self._laws: dict[Node, NamedLaw] = {}

    @cached_property
    def _products(self) -> list[Product]:
        self.budget.hold(NUMBERS_PER_COORDINATE * self._order, self._description)
        densities = [factor.node for factor in self.used if factor.role is not Role.GUARD]
        return products(densities, self._proof.degree)

    @cached_property
    def _system(self) -> System:
        degree = self._proof.degree
        shortened = [pooled(product, degree, self.scope) for product in self._products]
        return System(shortened, self._inputs, degree, self.budget)

    @cached_property
    def _factors(self) -> Program:
        return Program(factor.node for factor in self.used)

    @cached_property
    def _homogeneity(self) -> Homogeneity:
        factors = [factor.node for factor in self.used]
        return Homogeneity(self._products, self._inputs, factors, self.scope, self.budget)

    def left_form(self) -> ProofRule:
        return self._homogeneity.left_form

    @cached_property
    def groups(self) -> Groups:
        return Groups.finest(self.graph, self.variables)

    @cached_property
    def cost(self) -> Cost:
        layout, sides = self._system.layout, self._system.sides
        work, width = self._system.cost
        return Cost(
            work=EVALUATIONS * self._factors.work + work + sum(side.work for side in sides),
            width=max(self._factors.width, width, *(side.width for side in sides)),
            calls=self._factors.calls + layout.calls,
        )

    def condition(self, values: Values, points: int) -> Normal:
        system = self._system
        self.budget.hold((PRECISION_COPIES + len(system.products)) * system.layout.size, self._description)
        return Normal(system, self._factors, self.groups, values, system.solve(values, points))

    def law(self, node: Node) -> NamedLaw | None:
        """Return the normal law of a linear node.

        The mean is the node itself at the block's mean, so it stays linear in whatever else it was. The sd
        depends only on the scope and on the node's slopes.
        """
        if node not in self._laws and self._proof.is_linear(node):
            (mean,) = nodes.substitute([node], self._means)
            part = linear_part(node, self._proof.degree)
            arguments = list(dict.fromkeys([*self.scope, *self.frontier([part])]))
            form = partial(self._homogeneity.sd_form, part, arguments)
            sd = self.derive(lambda normal, values: normal.sd(part, values), part, form=form)
            self._laws[node] = NamedLaw("norm", (mean, sd))
        return self._laws.get(node)

    @cached_property
    def _means(self) -> dict[Node, Node]:
        """A node for the conditional mean of each coordinate."""

        def mean(source: Node) -> Node:
            form = partial(self._homogeneity.mean_form, source)
            return self.derive(lambda normal, _: normal.typical[source], source, form=form)

        return {source: mean(source) for source in self._inputs}

    def sources(self, outputs: Sequence[Node]) -> tuple[Node, ...]:
        """Return the largest parts of the outputs that are linear in the block."""
        parts, seen, waiting = [], set(), list(outputs)
        while waiting:
            node = waiting.pop()
            if node in seen or not self.touches(node):
                continue
            seen.add(node)
            if self._proof.is_linear(node):
                parts.append(node)
            else:
                waiting += node.args
        return tuple(sorted(parts, key=lambda part: part.serial))

    def explain_failure(self) -> str:
        if flat := [variable.name for variable in self.variables if variable.is_flat]:
            return (
                f"the posterior is improper: the data do not determine {listing(flat)}, whose prior is "
                "flat, or do so too weakly for double precision; give it a proper prior, or centre the "
                "predictors"
            )
        return (
            f"the precision matrix of {listing(self.names)} is singular in double precision; centre and "
            "scale the predictors, or narrow the priors"
        )
