"""The form of each kind of node, given the forms of its arguments."""

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from bothways._exact.graph.expr import nodes
from bothways._exact.graph.expr.dependence import dependence
from bothways._exact.graph.expr.forms import facts, patterns, places
from bothways._exact.graph.expr.forms.facts import CONSTANT, ONE, UNKNOWN, Domain, Form, Log, Statistic
from bothways._exact.graph.expr.forms.places import Places
from bothways._exact.graph.expr.nodes import Node

# Takes the prover and the forms of a blockwise node's arguments, and returns the node's form.
ProofRule = Callable[["Prover", Sequence[Form]], Form]

_EXPONENTS = {"sqr": 2.0, "sqrt": 0.5, "reciprocal": -1.0}
_MATRIX_EXPONENTS = {"cholesky": 0.5, "inverse": -1.0}


class Prover:
    """Gives the form of any node in some sources. ``binary`` holds other nodes that are only ever 0 or 1."""

    def __init__(self, sources: Mapping[Node, Domain], binary: Collection[Node] = ()) -> None:
        self.sources, self._domains, self._binary = list(sources), sources, binary
        self.starts = np.cumsum([0, *(source.size for source in sources)])
        # What a source is computed from may be reached only through the source.
        self._forms = {node: UNKNOWN for source in sources for node in source.inputs}
        for source, start in zip(sources, self.starts, strict=False):
            elements = np.asarray(start + nodes.positions(source))
            form = self.power(places.build(elements, 1.0))
            if sources[source] is not Domain.POSITIVE:
                form = replace(form, share=1, labels=np.asarray(elements + 1.0)[None, None])
            self._forms[source] = form

    def __call__(self, output: Node) -> Form:
        if output not in self._forms:
            for node in nodes.ancestors([output], self._forms):
                if node not in self._forms:
                    self._forms[node] = self._derive(node, [self._forms[arg] for arg in node.args])
        return self._forms[output]

    def assuming(self, forms: Mapping[Node, Form]) -> Self:
        """Return a prover that knows only that some nodes have some forms. Other inputs are constants."""
        prover = copy(self)
        prover._forms = dict(forms)
        return prover

    def places(self, node: Node) -> Places:
        """Return which power of which element each element of a node is a multiple of, if that is known."""
        return places.of(node, self(node))

    def owners(self, elements: np.ndarray) -> np.ndarray:
        """Return the number of the source that each of some positions lies in."""
        return np.searchsorted(self.starts, elements, side="right") - 1

    def power(self, where: Places) -> Form:
        """Return the form of a node that has some places."""
        if where is None:
            return UNKNOWN
        elements, exponents = where.reshape(2, -1)
        owners, exponents = self.owners(elements[elements >= 0]), exponents[elements >= 0]
        terms, logs, reach = set(), set(), 0.0
        for owner in np.unique(owners):
            source, powers = self.sources[owner], np.unique(exponents[owners == owner])
            terms |= {Statistic(source, power) for power in powers.tolist()}
            logs.add(Statistic(source, Log.VALUE))
            weight = 1.0 if self._domains[source] is Domain.POSITIVE else facts.SHARE_REACH
            reach = max(reach, weight * np.abs(powers).max())
        if reach > facts.MAX_REACH:
            return UNKNOWN
        return Form(frozenset(terms), frozenset(logs), reach, True, where) if terms else CONSTANT

    def _derive(self, node: Node, forms: list[Form]) -> Form:
        kind = node.kind
        if not node.size or all(form.is_constant for form in forms):
            return ONE if kind in nodes.MOVES and forms == [ONE] else CONSTANT
        if kind == "blockwise":
            return node.detail.form(self, forms) if node.detail.form else UNKNOWN
        if kind in nodes.MOVES:
            return self._move(node, node.args, node.kernel)
        if kind in ("switch", "check", "pick"):
            return self._choose(node, forms)
        if kind in ("add", "sub"):
            return self._add(node)
        if kind in ("mul", "truediv"):
            return self._multiply(node, forms)
        if kind in ("sum", "cumsum", "scatter", "matmul", "solve"):
            return self._combine(node, forms)
        if kind in ("eq", "neq", *nodes.COMPARISONS):
            return CONSTANT if self._is_settled(*node.args) or self._is_settled(*node.args[::-1]) else UNKNOWN
        return self._apply(node, forms[0]) if all(form.is_constant for form in forms[1:]) else UNKNOWN

    def _apply(self, node: Node, form: Form) -> Form:
        """Return the form of a function of a node's first argument."""
        match node.kind:
            case "neg":
                return replace(form, share=-form.share)
            case "abs" if form.is_power or form.share:
                return replace(form, share=abs(form.share))
            case "abs":
                return facts.monomial(form.logs, form.reach)
            case "sign" if form.logs is not None:
                return CONSTANT
            case "isinf" | "isnan" if form.is_smooth:
                return CONSTANT
            case "log":
                return Form(terms=form.logs)
            case "log1p" if form.share == -1:
                return Form(terms=facts.complement(form).logs)
            case "sqr" | "sqrt" | "reciprocal":
                return _raise(form, _EXPONENTS[node.kind], node.shape)
            case "pow" if not node.args[1].inputs:
                exponents = np.unique(node.args[1].value).astype(float)
                if len(exponents) == 1:
                    return _raise(form, exponents.item(), node.shape)
                return facts.monomial(form.logs, form.reach * np.abs(exponents).max())
            case "prod":
                return facts.monomial(form.logs, form.reach * node.args[0].size / node.size)
            case "cholesky" | "inverse":
                return self.power(
                    places.raised(places.common(form.places, node.shape), _MATRIX_EXPONENTS[node.kind])
                )
        return UNKNOWN

    def _is_settled(self, node: Node, limit: Node) -> bool:
        """Return whether a node is on the same side of a limit at all values of the sources."""
        form = self(node)
        if limit.inputs:
            return False
        is_passed = np.isinf(limit.value) & form.is_smooth
        if form.logs is not None:
            is_passed |= limit.value == 0
        if form.share:
            is_passed |= (form.share * limit.value <= 0) | (form.share * limit.value >= 1)
        return bool(is_passed.all())

    def _move(self, node: Node, args: Sequence[Node], move: nodes.Kernel) -> Form:
        """Return the form of a node whose elements a function takes from some arguments."""
        forms = [self(arg) for arg in args]
        result = facts.either(forms)
        where = [self.places(arg) for arg in args] if result.is_power else [None]
        labels = [np.zeros((1, 1, *a.shape)) if self(a).is_constant else self(a).labels for a in args]
        if all(part is not None for part in where):
            result = replace(self.power(places.spread(move(*where), node.shape)), share=result.share)
        if result.share and all(part is not None for part in labels):
            result = replace(result, labels=places.spread(move(*labels), node.shape))
        return CONSTANT if result.is_constant else result

    def _choose(self, node: Node, forms: list[Form]) -> Form:
        """Return the form of a node whose elements are chosen by a condition or an index."""
        if node.kind == "pick":
            if not forms[1].is_constant:
                return UNKNOWN
            return replace(facts.either(forms[:1]), places=places.common(forms[0].places, node.shape))
        condition, *branches = node.args
        if node.kind == "switch" and condition.kind == "and" and any(a.equals(0) for a in condition.args):
            return self._move(node, branches[1:], lambda x: x)
        if not forms[0].is_constant:
            return UNKNOWN
        if node.kind == "check":  # Where it fails, it is not finite, and nothing else matters.
            return self._move(node, branches[:1], lambda x: x)
        if not condition.inputs:
            return self._move(node, branches, lambda a, b: np.where(condition.value, a, b))
        result = facts.either(forms[1:])
        where = places.added([self.places(branch) for branch in branches]) if result.is_power else None
        return replace(result, places=places.spread(where, node.shape))

    def _add(self, node: Node) -> Form:
        signs = [1, -1] if node.kind == "sub" else [1] * len(node.args)
        parts = [(arg, sign) for arg, sign in zip(node.args, signs, strict=True) if not arg.equals(0)]
        forms = [self(arg) for arg, _ in parts]
        if len(parts) == 1:
            form = self._move(node, [parts[0][0]], lambda x: x)
            return replace(form, share=form.share * parts[0][1])
        if all(form.is_power for form in forms):
            where = places.added([self.places(arg) for arg, _ in parts])
            if where is not None:
                return self.power(places.spread(where, node.shape))
        if len(parts) == 2:
            for (first, sign), (second, other_sign) in (parts, parts[::-1]):
                form = self(first)
                if form.share and second.equals(-sign * other_sign * form.share):  # It is ±(1 - s).
                    result = facts.complement(form)
                    return replace(
                        result, share=-sign * form.share, labels=places.spread(result.labels, node.shape)
                    )
                if node.kind == "add" and patterns.is_switch(first, second, self._binary):
                    return facts.either(forms)
                if (
                    node.kind == "add"
                    and self(second).is_constant
                    and (p := patterns.odds_denominator(first, second))
                ):
                    return facts.raised(self(p), -1.0)
        return Form(terms=facts.union(form.terms for form in forms))

    def _multiply(self, node: Node, forms: list[Form]) -> Form:
        is_quotient = node.kind == "truediv"
        are_powers = all(form.is_power for form in forms)
        where: list[Places] = [self.places(arg) if are_powers else None for arg in node.args]
        if is_quotient:
            if forms[1] is ONE or node.args[1].equals(1):
                return self._move(node, node.args[:1], lambda x: x)
            forms = [forms[0], facts.raised(forms[1], -1.0)]
            where[-1] = places.raised(where[-1], -1.0)
        product = places.spread(places.multiplied(where), node.shape)
        varying = [form for form in forms if not form.is_constant]
        if len(varying) > 1:
            if product is not None:
                return self.power(product)
            return facts.monomial(facts.union(f.logs for f in varying), sum(f.reach for f in varying))
        (form,) = varying
        share, labels = (0, None) if is_quotient else (form.share, places.spread(form.labels, node.shape))
        for arg in node.args:
            if not share or not self(arg).is_constant or arg.equals(1):
                continue
            if arg.equals(-1):
                share = -share
            else:
                share, labels = (share if patterns.is_indicator(arg, self._binary) else 0), None
        return replace(form, places=product, share=share, labels=labels)

    def _combine(self, node: Node, forms: list[Form]) -> Form:
        """Return the form of a node whose elements add up multiples of its arguments' elements."""
        varying = [arg for arg in node.args if not self(arg).is_constant]
        if len(varying) > 1 or (node.kind == "solve" and not forms[0].is_constant):
            first, second = (places.common(self.places(arg), node.shape) for arg in node.args)
            return self.power(
                places.multiplied([places.raised(first, -1 if node.kind == "solve" else 1), second])
            )
        (arg,), form = varying, self(varying[0])
        if node.kind == "sum" and arg.size == node.size:
            return self._move(node, [arg], node.kernel)
        if node.kind == "sum" and form.share:
            rows = np.moveaxis(nodes.positions(arg), node.detail, range(-len(node.detail), 0))
            if total := patterns.row_sums(arg, rows.reshape(node.size, -1), self, self._is_whole):
                return total
        if node.kind == "matmul" and _is_selection(node.args[0]):
            return self._move(node, [arg], lambda x: node.args[0].value @ x)
        where = places.common(form.places, node.shape)
        if where is None and form.places is not None:
            where = places.summed(form.places, dependence([node], [arg])[0])
        return Form(terms=form.terms) if where is None else self.power(where.reshape(2, 1, *node.shape))

    def _is_whole(self, labels: np.ndarray) -> bool:
        """Return whether each row of labels is a share and its complement, or a whole row of a simplex."""
        labels = np.sort(labels, axis=1)
        length, first = labels.shape[1], labels[:, 0].astype(int) - 1
        is_whole = (length == 2) & (labels[:, 0] < 0) & (labels.sum(axis=1) == 0)
        is_run = (np.diff(labels, axis=1) == 1).all(axis=1)
        for source, start in zip(self.sources, self.starts, strict=False):
            if self._domains[source] is Domain.SIMPLEX and source.shape[-1] == length:
                is_inside = (start <= first) & (first < start + source.size)
                is_whole |= is_run & is_inside & ((first - start) % length == 0)
        return bool(is_whole.all())


def _raise(form: Form, exponent: float, shape: nodes.Shape) -> Form:
    result = facts.raised(form, exponent)
    if result.is_constant or not result.is_power:
        return result
    return replace(result, places=places.spread(places.raised(form.places, exponent), shape))


def _is_selection(matrix: Node) -> bool:
    """Return whether each row of a matrix is all zeros but for a single 1."""
    return matrix.equals(0, 1) and bool((matrix.value.sum(axis=-1) == 1).all())
