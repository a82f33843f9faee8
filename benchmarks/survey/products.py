"""Matrix products and recurrent layers."""

import numpy as np

from benchmarks.survey.cases import family


@family
def gemm(case):
    """Any of the three sizes may be the long one, and either operand may be transposed."""
    rows, depth, columns = case.axes(3, case.pick(1e5, 4e6))
    turns_left, turns_right = case.pick(0, 0, 1), case.pick(0, 1)
    left = case.input(case.noise(*((depth, rows) if turns_left else (rows, depth))))
    right = case.input(case.noise(*((columns, depth) if turns_right else (depth, columns))))
    bias = [case.input(case.noise(columns))] if case.pick(0, 1) else []
    case.op("Gemm", left, right, *bias, transA=turns_left, transB=turns_right)


@family
def matrix_by_vector(case):
    rows, depth = case.axes(2, case.pick(1e5, 4e6))
    matrix = case.input(case.noise(rows, depth))
    if case.pick(0, 1):
        case.op("MatMul", matrix, case.input(case.noise(depth)))
    else:
        case.op("MatMul", case.input(case.noise(rows)), matrix)


@family
def weights_on_the_left(case):
    rows, depth = case.pick(1, 5, 80, 512), case.pick(3, 64, 513)
    batch, columns = case.axes(2, min(5e7 / (rows * depth), 1e6 / max(rows, depth)) ** case.pick(0, 0.5, 1))
    case.note(f"{rows} rows")
    case.op("MatMul", case.constant(case.noise(rows, depth)), case.input(case.noise(batch, depth, columns), fixed=[1]))


@family
def linear_layer(case):
    depth, columns = case.pick(2, 17, 256, 2048), case.pick(1, 2, 10, 100, 1000)
    rows = round(min(1e8 / (depth * columns), 1e6 / max(depth, columns)) ** case.pick(0, 0.2, 0.5, 1))
    features = case.input(case.noise(rows, depth), fixed=[1])
    case.note(f"{columns} columns")
    weights, bias = case.constant(case.noise(columns, depth)), case.constant(case.noise(columns))
    case.op("Relu", case.op("Gemm", features, weights, bias, transB=1))


@family
def integer_product(case):
    depth, columns = case.pick(4, 64, 768), case.pick(1, 10, 64, 768)
    rows = round(min(2e8 / (depth * columns), 1e6 / max(depth, columns)) ** case.pick(0, 0.3, 0.6, 1))
    left = case.input(case.noise(rows, depth, dtype=np.uint8), fixed=[1])
    weights = case.constant(case.random.integers(-63, 64, (depth, columns)), np.int8)  # which never saturate
    case.note(f"{columns} columns")
    case.op("MatMulInteger", left, weights, case.constant(20, np.uint8))


@family
def einsum(case):
    equation = case.pick("bij,bjk->bik", "bij,bkj->bik", "bi,bi->b", "bi,bj->bij", "bij,bj->bi", "bji,bjk->bik")
    letters = sorted(set(equation) - set(",->"))
    lengths = dict(zip(letters, case.axes(len(letters), 1e6), strict=True))
    terms = equation.partition("->")[0].split(",")
    case.op("Einsum", *(case.input(case.noise(*map(lengths.get, term))) for term in terms), equation=equation)


@family
def recurrent_layer(case):
    kind, gates = case.pick(("GRU", 3), ("GRU", 3), ("RNN", 1), ("LSTM", 4))
    direction, directions = case.pick(("forward", 1), ("bidirectional", 2))
    width, features = case.pick(8, 64, 256), case.pick(1, 40, 256)
    steps, batch = case.axes(2, min(1e7 / (width * (width + features)), 5000))
    sequence = case.input(case.noise(steps, batch, features), fixed=[2])
    shapes = [(directions, gates * width, depth) for depth in (features, width)]
    weights = [case.constant(case.noise(*shape) / (2 * shape[-1] ** 0.5), np.float32) for shape in shapes]
    case.op(kind, sequence, *weights, hidden_size=width, direction=direction)
