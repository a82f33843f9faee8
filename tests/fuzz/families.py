"""Small models with free axes that between them reach every algorithm, each with a feed that suits it."""

import numpy as np
from onnx import numpy_helper

from tests.formats.onnx.support import floats, parse, whole


def model(signature, body, **arrays):
    """The arrays that the signature names are fed, and the others are constants."""
    built = parse(f"{signature} {{ {body} }}")
    feeds = {value.name: arrays.pop(value.name) for value in built.graph.input}
    built.graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items())
    return built, feeds


def image(channels, body, dtype="float", **arrays):
    x = floats(1, channels, 12, 14) if dtype == "float" else whole(0, 256, 1, channels, 12, 14, dtype=dtype)
    return model(f"({dtype}[n,{channels},h,w] x) => (y)", body, x=x, **arrays)


def convolution(channels, weights, attributes, operator="Conv"):
    return image(channels, f"c = {operator} <{attributes}> (x, k) y = Relu(c)", k=floats(*weights))


def rows(body, outputs="y", **arrays):
    return model(f"(float[n,t,c] x) => ({outputs})", body, x=floats(2, 5, 19), **arrays)


def pair(body, first, second, **arrays):
    names = {"float32": "float"}
    a, b = (f"{names.get(x.dtype.name, x.dtype.name)}[{','.join('?' * x.ndim)}]" for x in (first, second))
    return model(f"({a} a, {b} b) => (y)", body, a=first, b=second, **arrays)


def ints(*values):
    return np.array(values, np.int64)


WINOGRADS = {"winograd2", "winograd3", "winograd4"}  # such a family runs with the other two disabled
SAME = "pads = [1,1,1,1]"
SCALES = {"s": np.float32(0.5), "z": np.uint8(128), "ws": np.float32(2**-8), "wz": np.int8(0)}
ATTENTION = "t = Transpose <perm = [0,1,3,2]> (k) s = MatMul(q, t) m = Add(s, mask) p = Softmax(m) y = MatMul(p, v)"
FAMILIES = {
    "stem": convolution(3, (16, 3, 3, 3), f"{SAME}, strides = [2,2]"),
    "unpadded": convolution(5, (9, 5, 3, 2), "dilations = [2,1], strides = [1,3]"),
    "same upper": convolution(8, (8, 8, 4, 4), 'auto_pad = "SAME_UPPER", strides = [2,3]'),
    "pointwise": convolution(24, (17, 24, 1, 1), "group = 1"),
    **dict.fromkeys(sorted(WINOGRADS), convolution(32, (32, 32, 3, 3), SAME)),
    "converting stem": image(
        3,
        f"f = Cast <to = 1> (x) m = Sub(f, mean) d = Mul(m, s) y = Conv <{SAME}, strides = [2,2]> (d, k)",
        "uint8",
        mean=floats(3, 1, 1),
        s=np.float32(2**-8),
        k=floats(16, 3, 3, 3),
    ),
    "dilated": convolution(32, (32, 32, 3, 3), "dilations = [2,3], pads = [2,3,2,3]"),
    "wide groups": convolution(64, (64, 32, 3, 3), f"{SAME}, group = 2"),
    "long filter": model(
        "(float[n,128,t] x) => (y)", "y = Conv <pads = [3,3]> (x, k)", x=floats(1, 128, 20), k=floats(128, 128, 7)
    ),
    "narrow heads": image(
        32, "a = Conv(x, k) b = Conv(x, l) y = Mul(a, b)", k=floats(2, 32, 1, 1), l=floats(1, 32, 1, 1)
    ),
    "wide depthwise": convolution(8, (8, 1, 9, 9), "pads = [4,4,4,4], group = 8"),
    "pooled depthwise": image(
        32,
        f"d = Conv <{SAME}, group = 32> (x, k) c = Conv(d, p) y = MaxPool <kernel_shape = [2,2], strides = [2,2]> (c)",
        k=floats(32, 1, 3, 3),
        p=floats(24, 32, 1, 1),
    ),
    "depthwise": convolution(20, (20, 1, 3, 3), f"{SAME}, group = 20"),
    "strided depthwise": convolution(16, (16, 1, 5, 5), "strides = [2,2], group = 16"),
    "grouped": convolution(16, (16, 2, 3, 3), f"{SAME}, group = 8"),
    "transposed": convolution(8, (8, 5, 4, 4), f"{SAME}, strides = [2,2]", "ConvTranspose"),
    "inverted residual": image(
        16,
        f"a = Conv(x, e) r = Relu(a) b = Conv <{SAME}, group = 96> (r, d) c = Conv(b, p) y = Add(c, x)",
        e=floats(96, 16, 1, 1),
        d=floats(96, 1, 3, 3),
        p=floats(16, 96, 1, 1),
    ),
    "one axis": model("(float[n,4,t] x) => (y)", "y = Conv(x, k)", x=floats(1, 4, 20), k=floats(8, 4, 5)),
    "three axes": model(
        "(float[n,2,d,h,w] x) => (y)", "y = Conv(x, k)", x=floats(1, 2, 4, 5, 6), k=floats(3, 2, 2, 3, 3)
    ),
    "fed filter": pair("y = Conv(a, b)", floats(1, 3, 8, 8), floats(4, 3, 3, 3)),
    "fed transposed filter": pair("y = ConvTranspose <strides = [2,1]> (a, b)", floats(1, 3, 4, 4), floats(3, 4, 3, 2)),
    "integer convolution": image(
        8, f"y = ConvInteger <{SAME}> (x, k, z)", "uint8", k=whole(0, 60, 9, 8, 3, 3, dtype=np.uint8), **SCALES
    ),
    "quantised depthwise": image(
        16,
        f"y = QLinearConv <{SAME}, group = 16> (x, s, z, k, ws, wz, s, z)",
        "uint8",
        k=whole(-60, 60, 16, 1, 3, 3, dtype=np.int8),
        **SCALES,
    ),
    "quantised winograd": image(
        64,
        f"y = QLinearConv <{SAME}> (x, s, z, k, ws, wz, s, z)",
        "uint8",
        k=whole(-8, 9, 64, 64, 3, 3, dtype=np.int8),
        **SCALES,
    ),
    "quantised stem": image(
        3,
        f"q = QuantizeLinear(x, s, z) c = QLinearConv <{SAME}, strides = [2,2]> (q, s, z, k, ws, wz, s, z)"
        " y = DequantizeLinear(c, s, z)",
        k=whole(-60, 60, 16, 3, 3, 3, dtype=np.int8),
        **SCALES,
    ),
    "max pool": image(9, f"y = MaxPool <kernel_shape = [3,3], strides = [2,2], ceil_mode = 1, {SAME}> (x)"),
    "average pool": image(8, "y = AveragePool <kernel_shape = [2,3], strides = [2,2]> (x)"),
    "squeeze and excite": image(8, "g = GlobalAveragePool(x) c = Conv(g, k) y = Mul(x, c)", k=floats(8, 8, 1, 1)),
    "skip connection": image(
        8,
        "p = MaxPool <kernel_shape = [2,2], strides = [2,2]> (x) u = Resize(p, , s) c = Concat <axis = 1> (u, x)"
        " y = Conv(c, k)",
        s=np.float32([1, 1, 2, 2]),
        k=floats(4, 16, 1, 1),
    ),
    "linear resize": image(3, 'y = Resize <mode = "linear"> (x, , s)', s=np.float32([1, 1, 2, 0.5])),
    "nearest resize": image(3, "y = Resize(x, , s)", s=np.float32([1, 1, 2, 3])),
    "space to depth": image(3, "y = SpaceToDepth <blocksize = 2> (x)"),
    "instance norm": image(4, "y = InstanceNormalization <epsilon = 0.1> (x, g, g)", g=floats(4)),
    "grid sample": pair("y = GridSample(a, b)", floats(1, 3, 5, 6), floats(1, 4, 7, 2)),
    "dense": rows("m = MatMul(x, k) y = Gelu(m)", k=floats(19, 33)),
    "product": pair("y = MatMul(a, b)", floats(2, 7, 9), floats(2, 9, 17)),
    "one row": model("(float[1,k] a, float[k,m] b) => (y)", "y = MatMul(a, b)", a=floats(1, 9), b=floats(9, 17)),
    "one row, transposed": model(
        "(float[1,k] a, float[70,k] b) => (y)", "y = Gemm <transB = 1> (a, b)", a=floats(1, 9), b=floats(70, 9)
    ),
    "few columns": rows("y = MatMul(x, k)", k=floats(19, 2)),
    "gemm": pair("y = Gemm <transA = 1, transB = 1> (a, b)", floats(9, 7), floats(17, 9)),
    "integer product": pair(
        "y = MatMulInteger(a, b)", whole(0, 256, 7, 9, dtype=np.uint8), whole(0, 256, 9, 17, dtype=np.uint8)
    ),
    "attention": model(
        "(float[n,h,t,d] q, float[n,h,s,d] k, float[n,h,s,e] v, float[?,?,?,?] mask) => (y)",
        ATTENTION,
        q=floats(2, 3, 5, 8),
        k=floats(2, 3, 7, 8),
        v=floats(2, 3, 7, 9),
        mask=floats(2, 1, 1, 7),
    ),
    "recurrent": rows("y = LSTM <hidden_size = 4> (x, k, r)", k=floats(1, 16, 19) / 4, r=floats(1, 16, 4) / 4),
    "softmax": rows("y = Softmax(x) z = LogSoftmax <axis = 1> (x)", "y, z"),
    "layer norm": rows("y = LayerNormalization(x, g, g)", g=floats(19)),
    "reductions": rows(
        "y = ReduceSum(x, a) z = ReduceMax(x, b) i = ArgMax <axis = 2> (x)", "y, z, i", a=ints(1), b=ints(0, 2)
    ),
    "running sum": rows("y = CumSum(x, a)", a=np.int64(1)),
    "top k": rows("y, i = TopK(x, k)", "y, i", k=ints(3)),
    "transpose": rows("t = Transpose <perm = [2,0,1]> (x) y = Reshape(t, s)", s=ints(-1, 2)),
    "slice and pad": rows(
        'c = Slice(x, a, b, i, s) y = Pad <mode = "reflect"> (c, p)',
        a=ints(1, -1),
        b=ints(99, -99),
        i=ints(1, 2),
        s=ints(2, -3),
        p=ints(0, 1, 2, 0, 1, 0),
    ),
    "byte transpose": image(3, "y = Transpose <perm = [0,1,3,2]> (x)", "uint8"),
    "tile": rows("y = Tile(x, r)", r=ints(1, 2, 3)),
    "split": rows("y, z = Split <axis = 2, num_outputs = 2> (x)", "y, z"),
    "positions": rows("s = Shape(x) t = Gather(s, one) y = Range(zero, t, one)", zero=np.int64(0), one=np.int64(1)),
    "nonzero": rows("r = Relu(x) y = NonZero(r)"),
    "broadcast": pair("y = Sub(a, b)", floats(3, 1, 17), floats(5, 17)),
    "concat": pair("r = Relu(a) y = Concat <axis = 1> (r, b, a)", floats(3, 2, 9), floats(3, 5, 9)),
    "gather": pair("y = Gather <axis = 1> (a, b)", floats(3, 5, 9), whole(-2, 3, 2, 4)),
    "gather elements": pair("y = GatherElements <axis = 1> (a, b)", floats(4, 5), whole(0, 3, 4, 6)),
    "scatter": pair(
        'u = Cast <to = 1> (b) y = ScatterElements <reduction = "add"> (a, b, u)', floats(4, 5), whole(0, 3, 6, 5)
    ),
    "suppress": pair(
        "y = NonMaxSuppression(a, b, most, overlap)",
        floats(1, 20, 4),
        floats(1, 2, 20),
        most=ints(5),
        overlap=np.float32([0.3]),
    ),
}
