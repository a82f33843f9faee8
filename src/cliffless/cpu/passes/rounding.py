"""Decides which products multiply in bfloat16, and which tensors are stored in it.

A bfloat16 has 8 significant bits. A learned layer averages that error over many terms, but a coordinate or an index
would be spoilt by it. So a tensor is rounded only if all that is made of it passes through such a layer.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from cliffless.cpu.passes.chaining import NewTask, task_of
from cliffless.graph import bfloats
from cliffless.graph import primitives as p
from cliffless.graph.formula import FLOAT32, Array, Formula
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.sizes import nominal, product
from cliffless.passes.storage import downstream, head_of, sharing_groups

# A smaller matrix is more likely to transform coordinates or colours than to be learned, and takes little time.
_LEAST_DEPTH = 8
_FEWEST_COLUMNS = 8
_LARGE_BYTES = 512 * 1024  # of a tensor that does not stay in L2 beside its neighbours
_FILTERS = ("depthwise", "grouped")  # the algorithms that multiply a bfloat16 image by float32 weights
_FILTER_BANK_TAPS = 32  # a longer filter on one channel takes a spectrum, whose quiet bands the loud ones would drown
# Transforms, distances and classical models subtract large terms, or read features that nothing has scaled.
_EXACT_OPERATORS = {
    *("DFT", "STFT", "RFFT2D", "CUSTOM:AudioSpectrogram", "CUSTOM:Mfcc"),
    *("CDist", "SVMClassifier", "SVMRegressor", "LinearClassifier", "LinearRegressor"),
}
_ROUNDINGS = ("round", "floor", "ceil", "rem")


def is_move(node: Node) -> bool:
    """Whether the node only picks and arranges elements, so that its result has the type of its data."""
    return isinstance(node.primitive, (*p.VIEWS, p.Concat, p.Gather))


def _formula(node: Node) -> Formula | None:
    match node.primitive:
        case p.Map(formula) | p.Fused(epilogue=formula):
            return formula
    return None


def _makes_whole_numbers(node: Node) -> bool:
    """Whether its formula turns floats into indices, sizes or quantised values."""
    formula = _formula(node)
    return formula is not None and any(
        term.operation in _ROUNDINGS or term.dtype.kind in "iu"
        for term in formula.terms()
        if term.arguments and term.arguments[0].dtype.kind == "f"
    )


def _has_float_weights(node: Node) -> bool:
    if not isinstance(head_of(node), p.Convolution | p.MatMul):
        return False
    weights = node.inputs[1]
    return weights.dtype == FLOAT32 and weights.constant is not None


def _is_layer(node: Node) -> bool:
    """Whether a product's weights are many enough to be worth rounding, and to bear it."""
    head = head_of(node)
    *depth_axes, columns = node.inputs[1].shape
    if any(source.operator in _EXACT_OPERATORS for source in node.sources):
        return False
    if isinstance(head, p.Convolution):
        if depth_axes[-1] == 1 and max(head.window.size) > _FILTER_BANK_TAPS:
            return False
        return nominal(product(depth_axes)) >= _LEAST_DEPTH and nominal(columns) // head.groups >= _FEWEST_COLUMNS
    return nominal(depth_axes[-1]) >= _LEAST_DEPTH and nominal(columns) >= _FEWEST_COLUMNS


def _is_exact_in_bfloat16(array: Array) -> bool:
    return bool((bfloats.widened(bfloats.narrowed(array)) == array).all())


class Rounding:
    def __init__(self, graph: Graph, new_task: NewTask):
        self._graph = graph
        self._producers = graph.producers()
        self._readers = graph.readers()
        weighted = list(filter(_has_float_weights, graph.nodes))
        self._filters = {node for node in weighted if self._is_filter(node, new_task)}
        layers = (node for node in weighted if node not in self._filters and _is_layer(node))
        self.products = {node for node in layers if not self._is_made_whole(node)}
        """The nodes that multiply in bfloat16."""

    @staticmethod
    def _is_filter(node: Node, new_task: NewTask) -> bool:
        head = head_of(node)
        if not isinstance(head, p.Convolution) or head.groups == 1:
            return False
        ordinary = (each.name for _, each in task_of(node, new_task).candidates() if not each.suits)
        return next(ordinary, None) in _FILTERS

    def _is_made_whole(self, node: Node) -> bool:
        return _makes_whole_numbers(node) or node.output in self._to_be_made_whole

    @cached_property
    def _to_be_made_whole(self) -> set[Value]:
        """The values that only moves and maps separate from a rounding, where a small error becomes a whole step."""
        found: set[Value] = set()
        for node in reversed(self._graph.nodes):
            is_map = isinstance(node.primitive, p.Map)
            if (is_map and _makes_whole_numbers(node)) or ((is_map or is_move(node)) and node.output in found):
                found.update(value for value in node.inputs if value.dtype == FLOAT32)
        return found

    def _exposed(self) -> set[Value]:
        """The values whose error would reach an output, a subgraph or a whole number without passing a layer."""
        found = set(self._graph.outputs)
        for node in reversed(self._graph.nodes):
            is_end = isinstance(node.primitive, p.If | p.Loop | p.Host) or _makes_whole_numbers(node)
            is_end = is_end or any(value.dtype.kind != "f" for value in node.outputs)
            if is_end or not found.isdisjoint(node.outputs):
                is_layer = node in self.products or node in self._filters
                found.update(node.inputs[2:] if is_layer else node.inputs)
        return found

    def _can_write(self, node: Node | None) -> bool:
        if node is None:
            return False
        if node in self.products or node in self._filters or isinstance(node.primitive, p.Map):
            return True
        is_float = node.inputs[0].dtype == FLOAT32 if node.inputs else False
        return is_float and isinstance(head_of(node), p.Convolution | p.Pool | p.Resample | p.Normalize)

    def _can_read(self, node: Node | None, value: Value) -> bool:
        if node is None:
            return False
        if isinstance(node.primitive, p.Map):
            return True
        arity = node.primitive.arity if isinstance(node.primitive, p.Fused) else len(node.inputs)
        takes_image = node in self.products or node in self._filters or isinstance(head_of(node), p.Pool | p.Resample)
        return takes_image and value not in node.inputs[1:arity]

    def _is_only_factor(self, node: Node | None, value: Value) -> bool:
        """Whether the node would round the value anyway."""
        return node is not None and node in self.products and value not in node.inputs[1:]

    def stored_tensors(self) -> Iterator[Value]:
        inexact = downstream(self._graph, self.products.__contains__)
        exposed = self._exposed()
        for group in sharing_groups(self._graph, is_move):
            if exposed.isdisjoint(group) and not inexact.isdisjoint(group) and self._is_worth_storing(group):
                yield from group

    def _is_worth_storing(self, group: list[Value]) -> bool:
        makers = [self._producers.get(value) for value in group]
        moves = [node for node in makers if node and is_move(node)]
        writers = [node for node in makers if not (node and is_move(node))]
        uses = [
            (node, value) for value in group for node in self._readers.get(value, ()) if not (node and is_move(node))
        ]
        if not all(map(self._can_write, writers)) or not all(self._can_read(*use) for use in uses):
            return False
        constants = (value.constant for node in moves for value in node.inputs if value.dtype == FLOAT32)
        if not all(array is None or _is_exact_in_bfloat16(array) for array in constants):
            return False
        if all(self._is_only_factor(*use) for use in uses):
            return True
        # A transformer's residual stream stays float32: it has outliers, and is small beside the weights.
        heads = [head_of(node) for node in (*writers, *(node for node, _ in uses)) if node]
        if any(isinstance(head, p.MatMul | p.Normalize) for head in heads):
            return False
        is_large = max(nominal(value.count) for value in group) * FLOAT32.itemsize >= _LARGE_BYTES
        return is_large or any(node in self.products and node.inputs[0] is value for node, value in uses if node)
