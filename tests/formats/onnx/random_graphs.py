"""Grows random ONNX graphs, with dynamic axes, shared values and awkward sizes.

ONNX Runtime runs each new node on its own, which gives its shapes and weeds out invalid draws.
"""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from tests.formats.onnx.support import assemble, declare, peer_session

SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 24, 33)
MOST_ELEMENTS = 30_000
STEPS = []


@dataclass
class Tensor:
    name: str
    array: np.ndarray
    is_exact: bool  # free of rounding, so that a comparison on it has one right answer

    @property
    def shape(self):
        return self.array.shape


class RejectedError(Exception):
    pass


class Grower:
    def __init__(self, random):
        self.random, self.numbers = random, np.random.default_rng(random.randrange(2**16))
        self.nodes, self.constants, self.inputs, self.pool, self.count = [], {}, {}, [], 0

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def data(self, shape):
        return np.asarray(self.numbers.integers(-8, 9, shape) / 4, np.float32)

    def constant(self, array, dtype=None):
        tensor = Tensor(self.name(), np.asarray(array, dtype), True)
        self.constants[tensor.name] = tensor.array
        return tensor

    def ints(self, values):
        return self.constant(values, np.int64)

    def input(self, shape):
        """An axis that is open has a name, by which `feeds` changes equal axes together."""
        tensor = Tensor(self.name(), self.data(shape), True)
        is_open = [self.random.random() < 0.6 and axis != 1 for axis in range(len(shape))]
        self.inputs[tensor.name] = tensor, [f"n{size}" if flag else size for size, flag in zip(shape, is_open)]
        return tensor

    def weights(self, *shape):
        return self.input(shape) if self.random.random() < 0.1 else self.constant(self.data(shape))

    def pick(self, *ranks):
        fitting = [tensor for tensor in self.pool if not ranks or tensor.array.ndim in ranks]
        if not fitting:
            raise RejectedError
        return fitting[-1] if self.random.random() < 0.6 else self.random.choice(fitting)

    def partner(self, x):
        """Another operand that broadcasts with `x`: a value of its shape, or a new one with some axes of 1."""
        if self.random.random() < 0.5:
            return self.random.choice([tensor for tensor in self.pool if tensor.shape == x.shape] or [x])
        shape = [self.random.choice([1, size]) for size in x.shape][self.random.randint(0, len(x.shape)) :]
        return self.input(shape) if self.random.random() < 0.3 else self.constant(self.data(shape))

    def axis(self, x):
        return self.random.randrange(-x.array.ndim, x.array.ndim)

    def add(self, operator, *inputs, exact=True, outputs=1, captured=(), **attributes):
        names = [self.name() for _ in range(outputs)]
        node = helper.make_node(operator, [tensor.name if tensor else "" for tensor in inputs], names, **attributes)
        feeds = {tensor.name: tensor.array for tensor in (*inputs, *captured) if tensor}
        declared = [declare(name, array, array.shape) for name, array in feeds.items()]
        try:
            arrays = peer_session(assemble([node], declared, names, {})).run(None, feeds)
        except Exception as error:
            raise RejectedError from error
        if any(not 0 < array.size <= MOST_ELEMENTS or not (np.abs(array) < 1e4).all() for array in arrays):
            raise RejectedError
        self.nodes.append(node)
        exact = exact and all(tensor.is_exact for tensor in (*inputs, *captured) if tensor)
        results = [Tensor(n, a, exact and bool((a * 256.0 % 1 == 0).all())) for n, a in zip(names, arrays)]
        return results if outputs > 1 else results[0]

    def grow(self):
        rank = self.random.choice([4, 4, 4, 3, 3, 2, 1, 5])
        sizes = [self.random.choice(SIZES[: 4 if axis == 0 or rank == 5 else None]) for axis in range(rank)]
        self.pool.append(self.input(sizes))
        for _ in range(self.random.randint(1, 10)):
            try:
                result = self.random.choice(STEPS)(self, self.random)
            except RejectedError:
                continue
            self.pool += result if isinstance(result, list) else [result]
        outputs = {self.pool[-1].name: None} | {t.name: None for t in self.pool[1:] if self.random.random() < 0.3}
        declared = [declare(name, tensor.array, axes) for name, (tensor, axes) in self.inputs.items()]
        return assemble(self.nodes, declared, list(outputs), self.constants)

    def feeds(self, resized):
        changed = {f"n{size}": self.random.choice([size, *SIZES[:8]]) for size in SIZES} if resized else {}
        shapes = {
            name: [changed.get(a, size) for a, size in zip(axes, t.shape)] for name, (t, axes) in self.inputs.items()
        }
        return {name: self.data(shape) if resized else self.inputs[name][0].array for name, shape in shapes.items()}


def step(weight=1):
    return lambda function: STEPS.extend([function] * weight)


RANKS = range(1, 7)


@step(3)
def activation(g, r):
    exact = ["Relu", "Neg", "Abs", "Identity"]
    rounding = ["Sigmoid", "Tanh", "Erf", "LeakyRelu", "HardSwish", "HardSigmoid", "Elu", "Softplus", "Mish", "Gelu"]
    name = r.choice(exact + rounding)
    return g.add(name, g.pick(), exact=name in exact)


@step(4)
def binary(g, r):
    x = g.pick()
    return g.add(r.choice(["Add", "Add", "Sub", "Mul", "Mul", "Min", "Max"]), *r.sample([x, g.partner(x)], 2))


@step()
def clip_or_scale(g, r):
    low, high = (g.constant(r.choice(ends), np.float32) for ends in ([-1, 0, 2], [1, 6, -2]))
    return g.add("Clip", g.pick(), low, high) if r.random() < 0.5 else g.add("Div", g.pick(), high, exact=False)


@step()
def comparison(g, r):
    x = g.pick()
    y = g.partner(x)
    if not (x.is_exact and y.is_exact):
        raise RejectedError
    return g.add("Where", g.add(r.choice(["Less", "Equal", "GreaterOrEqual"]), x, y), g.partner(x), x)


@step()
def other_types(g, r):
    x, code = g.pick(), r.choice([onnx.TensorProto.INT32, onnx.TensorProto.INT64, onnx.TensorProto.DOUBLE])
    if not x.is_exact:
        raise RejectedError
    wide = g.add("Cast", x, to=code)
    name = r.choice(["Add", "Mul", "Max", "Sub"] + ["Div", "Mod"] * (wide.array.dtype.kind == "i"))
    return g.add("Cast", g.add(name, wide, g.constant(r.choice([-3, 2, 5]), wide.array.dtype)), to=1)


def window(r, rank, *, pooling=False):
    size = [r.choice([1, 2, 3, 3, 5]) for _ in range(rank)]
    size = size[:1] * rank if r.random() < 0.6 else size
    options = {"kernel_shape": size, "strides": [r.choice([1, 1, 2, 3]) for _ in size]}
    if r.random() < 0.2 and not pooling:
        return options | {"auto_pad": r.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    return options | {
        "pads": [r.randrange(k) for k in size * 2],
        "dilations": [r.choice([1, 1, 1, 1 + (not pooling)]) for _ in size],
    }


@step(5)
def convolution(g, r):
    x = g.pick(3, 4, 5)
    options, channels = window(r, x.array.ndim - 2), x.shape[1]
    groups = r.choice([1, channels, r.choice([n for n in range(1, channels + 1) if channels % n == 0])])
    width = r.choice(SIZES if groups == 1 else [1, 1, 2, 3])
    bias = g.weights(groups * width) if r.random() < 0.7 else None
    if r.random() < 0.25 and "auto_pad" not in options:
        extra = [r.randrange(stride) for stride in options["strides"]]
        weights = g.weights(channels, width, *options["kernel_shape"])
        return g.add("ConvTranspose", x, weights, bias, group=groups, output_padding=extra, **options)
    weights = g.weights(groups * width, channels // groups, *options["kernel_shape"])
    return g.add("Conv", x, weights, bias, group=groups, **options)


@step(2)
def pool(g, r):
    x = g.pick(3, 4, 5)
    options = window(r, x.array.ndim - 2, pooling=True) | {"ceil_mode": r.randrange(2)}
    if r.random() < 0.5:
        return g.add("MaxPool", x, **options)
    return g.add("AveragePool", x, exact=False, count_include_pad=r.randrange(2), **options)


@step(2)
def normalization(g, r):
    x = g.pick(2, 3, 4)
    name = r.choice(["BatchNormalization", "BatchNormalization", "InstanceNormalization", "LayerNormalization"])
    size = x.shape[-1 if name == "LayerNormalization" else 1]
    statistics = [g.weights(size), g.constant(np.abs(g.data(size)))] if name == "BatchNormalization" else []
    return g.add(name, x, g.weights(size), g.weights(size), *statistics, epsilon=0.5, exact=False)


@step(3)
def product(g, r):
    x = g.pick(*RANKS)
    if r.random() < 0.3 and x.array.ndim > 1:
        order = [*range(x.array.ndim - 2), x.array.ndim - 1, x.array.ndim - 2]
        return g.add("MatMul", *r.sample([x, g.add("Transpose", x, perm=order)], 2))
    if x.array.ndim == 2 and r.random() < 0.5:
        width = r.choice(SIZES)
        return g.add("Gemm", x, g.weights(width, x.shape[1]), g.weights(width), transB=1, alpha=r.choice([1.0, -0.5]))
    return g.add("MatMul", x, g.weights(x.shape[-1], r.choice(SIZES)))


@step(2)
def reduction(g, r):
    x = g.pick(*RANKS)
    name = r.choice(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceLogSumExp"])
    axes = g.ints(r.sample(range(x.array.ndim), r.randint(1, x.array.ndim)))
    return g.add(name, x, axes, keepdims=r.randrange(2), exact=name not in ("ReduceMean", "ReduceLogSumExp"))


@step(2)
def along_axis(g, r):
    x, name = g.pick(*RANKS), r.choice(["Softmax", "Softmax", "LogSoftmax", "CumSum", "ArgMax", "TopK"])
    if name == "CumSum":
        return g.add(name, x, g.ints(g.axis(x)), reverse=r.randrange(2), exclusive=r.randrange(2))
    if name == "TopK":
        return g.add(name, x, g.ints([r.randint(1, 3)]), axis=g.axis(x), largest=r.randrange(2), outputs=2)[0]
    if name == "ArgMax" and x.is_exact:
        return g.add("Cast", g.add(name, x, axis=g.axis(x), select_last_index=r.randrange(2)), to=1)
    return g.add("Softmax" if name == "ArgMax" else name, x, axis=g.axis(x), exact=False)


@step(3)
def transpose(g, r):
    x = g.pick(*RANKS)
    return g.add("Transpose", x, perm=r.sample(range(x.array.ndim), x.array.ndim))


@step(3)
def reshape(g, r):
    x = g.pick(*RANKS)
    rank, axis = x.array.ndim, r.randrange(x.array.ndim)
    match r.randrange(5):
        case 0:
            return g.add("Flatten", x, axis=axis)
        case 1 if rank < 5:
            return g.add("Unsqueeze", x, g.ints([axis]))
        case 2 if rank < 5:
            return g.add("Reshape", x, g.ints([0] * (rank - 1) + [-1, r.choice([1, 2, 3, 4])]))
        case 3 if 1 in x.shape:
            return g.add("Squeeze", x, g.ints([x.shape.index(1)]))
    kept = g.add("Gather", g.add("Shape", x), g.ints(r.sample(range(rank), axis + 1)))
    return g.add("Reshape", x, g.add("Concat", *r.sample([kept, g.ints([-1])], 2), axis=0))


@step(2)
def slicing(g, r):
    x = g.pick(*RANKS)
    axis = g.axis(x)
    if r.random() < 0.3:
        return g.add("Split", x, axis=axis, num_outputs=2, outputs=2)
    stride = r.choice([1, 1, 2, -1, -2])
    start, end = (g.ints([r.choice([0, 1, -1, -2, 3, (2**63 - 1) * way * np.sign(stride)])]) for way in (-1, 1))
    if r.random() < 0.3:
        end = g.add("Div", g.add("Gather", g.add("Shape", x), g.ints([axis])), g.ints([2]))
    return g.add("Slice", x, start, end, g.ints([axis]), g.ints([stride]))


@step(3)
def concat(g, r):
    x = g.pick(*RANKS)
    axis = r.randrange(x.array.ndim)
    rest = x.shape[:axis], x.shape[axis + 1 :]
    fitting = [t for t in g.pool if t.array.ndim == x.array.ndim and (t.shape[:axis], t.shape[axis + 1 :]) == rest]
    return g.add("Concat", x, *(r.choice(fitting) for _ in range(r.randint(1, 3))), axis=axis)


@step(2)
def pad(g, r):
    x, mode = g.pick(*RANKS), r.choice(["constant", "constant", "reflect", "edge"])
    widths = [
        r.choice([0, 0, 1, 2, -(mode == "constant")]) * (axis > 1 or r.random() < 0.3)
        for axis in [*range(x.array.ndim)] * 2
    ]
    return g.add("Pad", x, g.ints(widths), g.constant(r.choice([0, 0, -3]), np.float32), mode=mode)


@step(2)
def stretch(g, r):
    x = g.pick(*RANKS)
    match r.randrange(4):
        case 0:
            return g.add("Tile", x, g.ints([r.choice([1, 1, 2]) for _ in x.shape]))
        case 1:
            return g.add("Expand", g.partner(x), g.add("Shape", x))
        case 2 if x.array.ndim == 4:
            return g.add(r.choice(["DepthToSpace", "SpaceToDepth"]), x, blocksize=2)
    axis = g.axis(x)
    indices = g.numbers.integers(-x.shape[axis], x.shape[axis], r.choice([(), (1,), (3,), (2, 2)]))
    return g.add("Gather", x, g.ints(indices), axis=axis)


@step(2)
def resize(g, r):
    x, mode = g.pick(4), r.choice(["nearest", "nearest", "linear", "cubic"])
    coordinates = r.choice(["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"])
    options = {"mode": mode, "coordinate_transformation_mode": coordinates, "exact": mode == "nearest"}
    options["nearest_mode"] = r.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
    if r.random() < 0.6:
        return g.add("Resize", x, None, g.constant([1, 1, *r.choices([2, 2, 4, 0.5], k=2)], np.float32), **options)
    joined = g.add("Concat", g.add("Shape", x, end=2), g.add("Shape", g.pick(4), start=2), axis=0)
    sizes = g.add("Reshape", joined, g.ints([4]))  # ONNX Runtime must know the length, even after a loop
    return g.add("Resize", x, None, None, sizes, **options | {"mode": "linear", "exact": False})


def subgraph(nodes, inputs, outputs):
    made = [helper.make_node(operator, reads, [name], **dict(options)) for name, operator, reads, *options in nodes]
    return helper.make_graph(made, "inner", inputs, [onnx.ValueInfoProto(name=name) for name in outputs])


@step()
def branch(g, r):
    x, y = g.pick(*RANKS), g.pick()
    flag = g.add("Less", g.add("Size", y), g.ints(r.choice([5, 100, 1000])))
    first, second = g.name(), g.name()
    grown = subgraph([(first, "Concat", [x.name, x.name], ("axis", 0))], [], [first])
    other = subgraph([(second, "Neg", [x.name])], [], [second])
    return g.add("If", flag, then_branch=r.choice([grown, other]), else_branch=other, captured=[x])


@step()
def loop(g, r):
    x = g.pick(1, 2, 3, 4)
    trip, going, carried, still, fresh, item = (g.name() for _ in range(6))
    inputs = [declare(trip, np.int64(0), []), declare(going, np.bool_(True), []), declare(carried, x.array, None)]
    change = r.choice([("Add", [carried, x.name]), ("Concat", [carried, x.name], ("axis", 0))])
    nodes = [
        (still, "Identity", [going]),
        (fresh, *change),
        (item, "Relu", [carried if change[0] == "Add" else x.name]),
    ]
    body = subgraph(nodes, inputs, [still, fresh, item])
    return g.add("Loop", g.ints(r.randint(1, 3)), g.constant(True), x, body=body, outputs=2, captured=[x])
