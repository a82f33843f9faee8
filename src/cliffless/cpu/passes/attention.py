"""Finds a product, a softmax and a second product, with any elementwise work between them, and makes them one node.

Scales, masks of every kind, position biases and soft caps are all just formulas on the matrix of scores.
"""

from __future__ import annotations

import functools
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from cliffless.cpu.passes.masks import Masks
from cliffless.graph import formula as formulas
from cliffless.graph import primitives as p
from cliffless.graph import sizes
from cliffless.graph.formula import Formula
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.sizes import Dim, Shape
from cliffless.graph.tensors import only_renames
from cliffless.passes.matching import multiple
from cliffless.passes.rewriting import Rewriter, merged, rewrite

_LONGEST_CHAIN = 16  # of nodes on either side of the softmax
_FEWEST_KEYS = 4  # a softmax over fewer is a blend of a few terms, and would leave most of each vector empty


class _Chain(NamedTuple):
    """`head` makes a matrix, and `links`, in order, work on it."""

    head: Node
    links: list[Node]
    sink: Value | None = None  # of a softmax: a column that it takes after the matrix, and whose weights are dropped


def _only_renames(node: Node, required: Container[Dim]) -> bool:
    """Whether the node gives the same matrices, under other batch axes or other expressions for their sizes."""
    before, after = node.inputs[0].shape, node.output.shape
    if isinstance(node.primitive, p.Reshape):
        # A mask may have stretched an axis of the scores. The reshape then checks that it has not.
        members = [[set(sizes.broadcast_members(dim)) for dim in shape[-2:]] for shape in (before, after)]
        return min(len(before), len(after)) > 2 and all(new <= old for old, new in zip(*members))
    return only_renames(node, required)


def _may_be(small: Value, large: Value) -> bool:
    """Whether a map's operand has the shape of its result, unless the run's sizes stretch it."""
    return all(a == b or a != 1 for a, b in zip(small.shape, large.shape))


def _chains(builder: Rewriter, end: Value, kind: type[p.Primitive], required: Container[Dim]) -> Iterator[_Chain]:
    """Each way in which `end` is a `kind` of node's result, after elementwise work that nothing else reads."""
    ancestors: dict[Value, Node] = {}  # those that only `end` depends on, each before its inputs
    reads = {end: 1}
    waiting = [end]
    while waiting and len(ancestors) < 4 * _LONGEST_CHAIN:
        value = waiting.pop(0)
        if builder.reads[value] != reads[value] or not (node := builder.producer(value)):
            continue
        if isinstance(node.primitive, kind):
            links = []
            reached = {value}
            for other in reversed(ancestors.values()):
                if not reached.isdisjoint(other.inputs):
                    links.append(other)
                    reached.add(other.output)
            if len(links) <= _LONGEST_CHAIN:
                yield _Chain(node, links)
        elif isinstance(node.primitive, p.Map) or (node.inputs and _only_renames(node, required)):
            ancestors[value] = node
            for part in dict.fromkeys(node.inputs):
                if not isinstance(node.primitive, p.Map) or _may_be(part, value):
                    reads[part] = reads.get(part, 0) + 1
                    waiting += [part] if reads[part] == builder.reads[part] else []


def _softmaxes(builder: Rewriter, weights: Value, required: Container[Dim]) -> Iterator[tuple[Value, _Chain]]:
    """Each way in which `weights` come from a softmax along rows, with the scores that it takes."""
    last = weights.rank - 1
    for chain in _chains(builder, weights, p.Softmax, required):
        if chain.head.primitive == p.Softmax(chain.head.output.rank - 1):
            yield chain.head.inputs[0], chain
    value, nodes = weights, []
    for wanted in p.Slice((0,) * weights.rank, (1,) * weights.rank), p.Softmax(last), p.Concat(last):
        if (node := builder.producer(value)) is None or node.primitive != wanted or builder.reads[value] > 1:
            return
        nodes.append(node)
        value = node.inputs[0]
    _, softmax, concat = nodes
    if value.shape == weights.shape and len(concat.inputs) == 2 and concat.inputs[1].shape[last] == 1:
        yield value, _Chain(softmax, [], concat.inputs[1])


def _formula(chain: _Chain, start: Formula, operands: list[Value], masks: Masks) -> Formula:
    """The chain's links as one formula. Their other inputs are added to `operands`."""
    terms = {chain.head.output: start}

    def term(value: Value) -> Formula:
        if value in terms:
            return terms[value]
        mask = masks.from_vectors(value)
        return mask.formula.substitute(list(map(leaf, mask.vectors))) if mask else leaf(value)

    def leaf(value: Value) -> Formula:
        if value.constant is not None and value.constant.size == 1:
            return formulas.literal(value.constant.item(), value.dtype)
        operands.extend([] if value in operands else [value])
        return formulas.operand(operands.index(value) + 1, value.dtype)

    for link in chain.links:
        parts = list(map(term, link.inputs))
        terms[link.output] = link.primitive.formula.substitute(parts) if isinstance(link.primitive, p.Map) else parts[0]
    return terms[(chain.links or [chain.head])[-1].output].fold(_without_division)


def _without_division(term: Formula, arguments: list[Formula]) -> Formula:
    divides = term.operation == "div" and term.dtype.kind == "f" and arguments[1].operation == "literal"
    if divides and 1e-9 < abs(arguments[1].number) < 1e9:
        return formulas.apply("mul", arguments[0], formulas.literal(1 / arguments[1].number, term.dtype))
    return term.with_arguments(arguments)


def _unscaled(builder: Rewriter, x: Value) -> tuple[Value, float]:
    """PyTorch scales queries and keys, each in a pass of its own. Scaling the scores instead is nearly free."""
    found = multiple(builder, x) if builder.reads[x] == 1 else None
    return found if found and 1e-4 < abs(found[1]) <= 1 else (x, 1.0)


def _in_one_frame(
    builder: Rewriter, source: Value, links: Sequence[Node], factors: Sequence[Value]
) -> list[Value] | None:
    """Query, key and value under the batch axes that the operands of the links from `source` have, if any.

    Exporters may fold the heads into the batch for the products, and unfold them just to add a mask.
    """
    reshapes = [index for index, link in enumerate(links) if isinstance(link.primitive, p.Reshape)]
    if not reshapes:
        return list(factors)
    inner = {source, *(link.output for link in links)}
    users = [index for index, link in enumerate(links) if any(x not in inner and x.count != 1 for x in link.inputs)]
    early = [index for index in reshapes if users and index < users[0]]
    late = [index for index in reshapes if not users or index > users[-1]]
    if len(early) + len(late) < len(reshapes):
        return None
    for index in reshapes:  # everything that comes later must come by way of it
        earlier = {source, *(link.output for link in links[:index])}
        if any(not earlier.isdisjoint(link.inputs) for link in links[index + 1 :]):
            return None
    # For each factor: the matrix whose batch axes it must share, and the one whose batch axes it takes.
    entering = (links[early[0]].inputs[0], links[early[-1]].output) if early else None
    leaving = (links[late[-1]].output, links[late[0]].inputs[0]) if late else None
    moves = list(zip(factors, (entering, entering, leaving)))
    if any(move and x.shape[:-2] != move[0].shape[:-2] for x, move in moves):
        return None
    return [builder.reshape(x, (*move[1].shape[:-2], *x.shape[-2:])) if move else x for x, move in moves]


def _before_repeating(builder: Rewriter, x: Value, required: Container[Dim]) -> Value | None:
    """`x` as (batch, groups, heads in a group, rows, columns), if it is a copy that repeats each group's matrix."""
    node = builder.producer(x)
    if node is None or x.rank != 4:
        return None
    if node.primitive == p.Transpose((0, 1, 3, 2)):
        found = _before_repeating(builder, node.inputs[0], required)
        return found and builder.transpose(found, (0, 1, 2, 4, 3))
    if isinstance(node.primitive, p.Slice) and _only_renames(node, required):
        return _before_repeating(builder, node.inputs[0], required)
    if not isinstance(node.primitive, p.Reshape) or not builder.made_by(spread := node.inputs[0], p.Broadcast):
        return None
    joins_heads = spread.rank == 5 and x.shape == (spread.shape[0], sizes.product(spread.shape[1:3]), *spread.shape[3:])
    return spread if joins_heads else None


def _in_groups(builder: Rewriter, inputs: list[Value], required: Container[Dim]) -> list[Value] | None:
    """The inputs with their heads in groups, where each group shares its keys and values, so that none is copied."""
    key, value = (_before_repeating(builder, x, required) for x in inputs[1:3])
    if key is None or value is None or key.shape[1:3] != value.shape[1:3]:
        return None
    split: dict[Dim, Shape] = {sizes.product(key.shape[1:3]): key.shape[1:3], 1: (1, 1)}
    others = [inputs[0], *inputs[3:]]
    if any(x.shape[1] not in split for x in others):
        return None
    query, *operands = (builder.reshape(x, (x.shape[0], *split[x.shape[1]], *x.shape[2:])) for x in others)
    return [query, key, value, *operands]


def _attend(
    masks: Masks, node: Node, before: _Chain, after: _Chain, required: Container[Dim], *, transposed: bool
) -> Value | None:
    builder = masks.builder
    product = before.head
    softmax = after.head
    dtype = node.output.dtype
    links = [*before.links, softmax, *after.links]
    if not product.output.dtype == softmax.output.dtype == dtype or product.inputs[1].constant is not None:
        return None
    if after.sink and any(isinstance(link.primitive, p.Reshape) for link in links):
        return None
    builder.sources = merged(softmax.sources, product.sources, *(link.sources for link in links), node.sources)
    (query, query_scale), (key, key_scale) = (_unscaled(builder, x) for x in product.inputs)
    if (factors := _in_one_frame(builder, product.output, links, [query, key, node.inputs[1]])) is None:
        return None
    operands: list[Value] = []
    start = formulas.operand(0, dtype)
    scale = formulas.literal(query_scale * key_scale, dtype)
    scores = _formula(before, start if scale.number == 1 else formulas.apply("mul", start, scale), operands, masks)
    weights = _formula(after, start, operands, masks)
    sink = rotation = None
    if after.sink:
        operands.append(after.sink)
        sink = formulas.operand(len(operands), dtype)
    if turning := builder.made_by(factors[0], p.Rotate, only_here=True):
        rotation, turner = turning
        factors[0], *tables = turner.inputs
        operands += tables

    shape = node.output.shape if factors[2] is node.inputs[1] else (*factors[2].shape[:-2], *node.output.shape[-2:])
    rank = len(shape)
    inputs = [builder.with_rank(builder.reshape(x, ()) if x.rank > rank else x, rank) for x in (*factors, *operands)]
    head_axes = int(rank > 3 or (rank == 3 and transposed))
    if grouped := _in_groups(builder, inputs, required):
        inputs = grouped
        shape = (shape[0], *grouped[1].shape[1:3], *shape[2:])
        head_axes = 2
    order = list(range(len(shape)))
    order.insert(len(shape) - 2 - head_axes, order.pop(-2))
    primitive = p.Attention(scores, weights, head_axes, rotation, sink)
    result = builder.emit(primitive, inputs, [shape[axis] for axis in order], dtype)
    return builder.reshape(builder.transpose(result, map(order.index, range(len(order)))), node.output.shape)


def fuse_attention(graph: Graph) -> Graph:
    """Products with constants are left alone, since their own kernel has them packed already."""
    required = {node.primitive.condition for node in graph.nodes if isinstance(node.primitive, p.Require)}
    transposed = {node.inputs[0] for node in graph.nodes if isinstance(node.primitive, p.Transpose)}
    masks_of = functools.cache(Masks)

    def fuse(builder: Rewriter, node: Node) -> Value | None:
        if not isinstance(node.primitive, p.MatMul) or node.output.dtype.kind != "f":
            return None
        weights, value = node.inputs
        if weights is value or value.constant is not None or sizes.less(value.shape[-2], _FEWEST_KEYS) == 1:
            return None
        is_transposed = node.output in transposed
        for scores, after in _softmaxes(builder, weights, required):
            for before in _chains(builder, scores, p.MatMul, required):
                if result := _attend(masks_of(builder), node, before, after, required, transposed=is_transposed):
                    return result
        return None

    return rewrite(graph, fuse)
