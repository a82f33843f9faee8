"""Gives stored weights to the kernels that read them as they are."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from cliffless.cpu.passes.dequantization import stored
from cliffless.graph import primitives as p
from cliffless.graph.formula import FLOAT32
from cliffless.graph.model import Graph, Node, Value
from cliffless.graph.recorder import constant
from cliffless.graph.stored import Coding, StoredMatrix
from cliffless.graph.widening import matrix_of
from cliffless.passes.rewriting import Rewriter, rewrite

_WORD_BITS = 32  # the kernels read a column's codes a word at a time, so a block must be whole words
_SHORTEST_BLOCK = 8  # with less, the scales are about as large as floats would be
# A matrix with less would be mostly padding in the kernels' panels, and is better off as floats.
_FEWEST_COLUMNS = 8
_LEAST_DEPTH = 17
_LEAST_BYTES = 2**16  # a smaller matrix of bytes stays in L2 as floats, where the usual kernels are quicker
_LEAST_TIED_BYTES = 2**20  # for a smaller table of floats, a second copy does no harm


class _Operand(NamedTuple):
    """A stored matrix as a node reads it."""

    matrix: StoredMatrix
    is_transposed: bool


def _operand(builder: Rewriter, value: Value) -> _Operand | None:
    is_transposed = False
    shape = value.shape
    while node := builder.producer(value):
        match node.primitive:
            case p.Widen() if node.output.dtype == FLOAT32 and len(shape) == 2:
                return _Operand(matrix_of(node), is_transposed)
            case p.Transpose((1, 0)):
                is_transposed = not is_transposed
            case p.Reshape() if node.inputs[0].shape == value.shape:
                pass
            case _:
                return None
        value = node.inputs[0]
    return None


def _floats(value: Value) -> _Operand | None:
    """A large float32 constant, in the order in which it lies in memory."""
    array = value.constant
    if array is None or array.dtype != FLOAT32 or array.ndim != 2 or array.nbytes < _LEAST_TIED_BYTES:
        return None
    for matrix, is_transposed in (array, False), (array.T, True):
        if matrix.flags.c_contiguous:
            return _Operand(StoredMatrix(Coding("float", 32), matrix.shape, matrix.view(np.uint8)), is_transposed)
    return None


def _has_blocks_along(matrix: StoredMatrix, axis: int) -> bool:
    coding = matrix.coding
    is_one_block = coding.block >= matrix.shape[axis]
    return coding.is_float or (coding.axis == axis and (coding.block >= _SHORTEST_BLOCK or is_one_block))


def _has_whole_words(matrix: StoredMatrix) -> bool:
    coding = matrix.coding
    return coding.block * coding.bits % _WORD_BITS == 0 or coding.block >= matrix.shape[coding.axis]


def _product(builder: Rewriter, node: Node, operand: _Operand) -> Value | None:
    x = node.inputs[0]
    matrix, is_transposed = operand
    if not _has_blocks_along(matrix, int(is_transposed)):
        return None
    if matrix.shape[not is_transposed] < _FEWEST_COLUMNS or matrix.shape[is_transposed] < _LEAST_DEPTH:
        return builder.matmul(x, constant(matrix.widened().T if is_transposed else matrix.widened()))
    if not _has_whole_words(matrix):
        matrix = matrix if is_transposed else matrix.columns(0, matrix.shape[1])
        is_transposed = True
        block = matrix.coding.block
        per_word = _WORD_BITS // matrix.coding.bits
        matrix, origins = matrix.regrouped(np.arange(matrix.shape[1]) // block, -(-block // per_word) * per_word)
        x = builder.reorder_columns(x, origins)
    primitive = p.StoredMatMul(matrix.coding, matrix.shape, is_transposed)
    return builder.emit(primitive, [x, *map(constant, matrix.arrays)], node.output.shape, FLOAT32)


def _gather(builder: Rewriter, node: Node, operand: _Operand, is_tied: bool) -> Value | None:
    matrix, is_transposed = operand
    if is_transposed or not _has_blocks_along(matrix, 1) or not _has_whole_words(matrix):
        return None
    inputs = [node.inputs[1], *map(constant, matrix.arrays)]
    return builder.emit(p.StoredGather(matrix.coding, matrix.shape, is_tied), inputs, node.output.shape, FLOAT32)


def _place(matrix: StoredMatrix) -> Hashable:
    return matrix.codes.ctypes.data, matrix.shape


def _matrix_read(builder: Rewriter, node: Node) -> _Operand | None:
    """The stored matrix that a product multiplies by, or that a gather takes rows of."""
    if isinstance(node.primitive, p.MatMul):
        other, value = node.inputs[:2]
    elif node.primitive == p.Gather(0):
        value, other = node.inputs
    else:
        return None
    if other.constant is not None or 0 in value.shape:
        return None
    return _operand(builder, value) or _floats(value)


def _tied_tables(graph: Graph) -> set[Hashable]:
    """Those that serve as both an embedding and an output layer."""
    builder = Rewriter(graph)
    builder.nodes = list(graph.nodes)
    gathered: set[Hashable] = set()
    multiplied: set[Hashable] = set()
    for node in graph.nodes:
        operand = _matrix_read(builder, node)
        if operand and operand.is_transposed == isinstance(node.primitive, p.MatMul):
            (multiplied if operand.is_transposed else gathered).add(_place(operand.matrix))
    return gathered & multiplied


def use_stored_weights(graph: Graph) -> Graph:
    tied = _tied_tables(graph)

    def use(builder: Rewriter, node: Node) -> Value | None:
        if (operand := _matrix_read(builder, node)) is None:
            return None
        is_tied = _place(operand.matrix) in tied
        if operand.matrix.coding.bits == 32 and not is_tied:
            return None
        if isinstance(node.primitive, p.MatMul):
            return _product(builder, node, operand)
        return _gather(builder, node, operand, is_tied)

    return rewrite(graph, use)


def _dequantized_bytes(builder: Rewriter, value: Value) -> _Operand | None:
    """A large matrix of constant bytes, with a scale for each column or one for all."""
    source = stored(builder, value)
    if source is None or not source.is_bytes or value.rank != 2 or value.dtype != FLOAT32:
        return None
    data, scales, zeros = (part.constant for part in source)
    if (
        data is None
        or scales is None
        or zeros is None
        or data.size < _LEAST_BYTES
        or (len(scales), len(zeros)) != (1, 1)
    ):
        return None
    depth, columns = data.shape
    coding = Coding("signed" if data.dtype.kind == "i" else "unsigned", 8, block=depth, axis=0)
    matrix = StoredMatrix(coding, (depth, columns), data.view(np.uint8), scales, zeros)
    return _Operand(matrix, is_transposed=False)


def use_stored_bytes(graph: Graph) -> Graph:
    """For the products of floats with weights of 8 bits that are left once the integer kernels have taken theirs."""

    def use(builder: Rewriter, node: Node) -> Value | None:
        if not isinstance(node.primitive, p.MatMul) or node.inputs[0].constant is not None:
            return None
        operand = _dequantized_bytes(builder, node.inputs[1])
        return operand and _product(builder, node, operand)

    return rewrite(graph, use)
