"""A small model for each operator: the subgraphs that `writing.write` takes, by name."""

import struct

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from tests.formats.tflite.writing import T, fed, fixed, ints, op, scalar, variable

I8, U8, I16, I32, I64, BOOL = np.int8, np.uint8, np.int16, np.int32, np.int64, np.bool_
SAME, VALID, RELU, RELU_1, RELU6 = 0, 1, 1, 2, 3
CASES = {}


def case(*arguments, name="", **fields):
    operator = op(*arguments, **fields)
    CASES[f"{operator.kind} {name}".strip()] = [[operator]]


def then(first, kind, others=(), /, *arguments, **fields):
    return [*first, op(kind, [first[-1].outputs[0], *others], *arguments, **fields)]


def image(channels=4, **fields):
    return fed(2, 7, 6, channels, **fields)


def moving(height, width, padding=SAME, activation=0):
    return {"strideH": height, "strideW": width, "padding": padding, "fusedActivationFunction": activation}


def pairs(*widths):
    return T(I32, np.array(widths, I32).reshape(-1, 2))


for kind in "ABS CEIL COS EXP FLOOR NEG ROUND SIN TANH LOGISTIC ELU HARD_SWISH SIGN SQUARE".split():  # noqa: SIM905
    case(kind, [fed(3, 7)])
for kind in ("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "ZEROS_LIKE", "LOG_SOFTMAX"):
    case(kind, [fed(3, 7, low=-8, high=8)])
for kind in ("LOG", "SQRT", "RSQRT"):
    case(kind, [fed(3, 7, low=0.1)])
for kind in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD", "PRELU"):
    case(kind, [image(), fixed(1, 1, 4)])
for kind in ("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "EQUAL", "NOT_EQUAL"):
    case(kind, [fed(9, 8, dtype=I32), fed(8, dtype=I32)], BOOL)
for kind in ("FLOOR_DIV", "FLOOR_MOD", "DIV", "BITWISE_XOR"):
    case(kind, [fed(9, 4, dtype=I32), ints(3, -3, 2, -1)], I32, name="int32")
for kind in ("LOGICAL_AND", "LOGICAL_OR"):
    case(kind, [fed(5, 8, dtype=BOOL), fed(8, dtype=BOOL)], BOOL)
for kind in ("ADD", "SUB", "MUL", "DIV"):
    case(kind, [image(), fed(6, 1)], None, kind.title(), fusedActivationFunction=RELU_1)
case("RIGHT_SHIFT", [fed(9, 3, dtype=I32), ints(0, 1, 3)], I32)
case("LOGICAL_NOT", [fed(9, dtype=BOOL)], BOOL)
case("POW", [fed(3, 7, low=0.1), fed(7)])
case("ATAN2", [fed(3, 7), fixed(3, 7, low=-1, high=3)])
case("LEAKY_RELU", [fed(3, 7)], None, "LeakyRelu", alpha=0.2)
case("GELU", [fed(3, 7)], None, "Gelu")
case("GELU", [fed(3, 7)], None, "Gelu", approximate=True, name="by tanh")
case("ADD_N", [fed(3, 7), fixed(3, 7), fed(3, 7, low=1)])
case("SELECT", [fed(5, dtype=BOOL), fed(5, 5), fed(5, 5, low=1)])
case("SELECT_V2", [fed(5, dtype=BOOL), fed(5, 5), fed(5, 1)])
case("CAST", [fed(3, 7, low=-9, high=9)], I32)
case("FAKE_QUANT", [fed(9, 7)], None, "FakeQuant", min=-1.1, max=1.7, numBits=4)

case("CONV_2D", [image(), fixed(5, 3, 2, 4), fixed(5)], None, "Conv2D", **moving(2, 1, SAME, RELU6))
case(
    "CONV_2D",
    [image(), fixed(6, 2, 3, 2), fixed(6)],
    None,
    "Conv2D",
    **moving(1, 1, VALID),
    dilationHFactor=2,
    name="grouped",
)
case(
    "DEPTHWISE_CONV_2D",
    [image(), fixed(1, 3, 3, 8), fixed(8)],
    None,
    "DepthwiseConv2D",
    **moving(1, 2, SAME, RELU),
    depthMultiplier=2,
)
case("CONV_3D", [fed(1, 4, 5, 6, 2), fixed(2, 3, 2, 2, 3), fixed(3)], None, "Conv3D", **moving(2, 1), strideD=2)
for padding, shape in (SAME, (2, 13, 12, 3)), (VALID, (2, 16, 12, 3)):
    case(
        "TRANSPOSE_CONV",
        [ints(*shape), fixed(3, 3, 2, 4), image(), fixed(3)],
        None,
        "TransposeConv",
        **moving(2, 2, padding, RELU),
        name=f"padding {padding}",
    )
case("FULLY_CONNECTED", [image(), fixed(5, 8), fixed(5)], None, "FullyConnected", fusedActivationFunction=RELU)
case("FULLY_CONNECTED", [image(), fixed(5, 4), None], None, "FullyConnected", keepNumDims=True, name="keeping axes")
case("BATCH_MATMUL", [fed(2, 1, 4, 3), fed(3, 5, 4)], None, "BatchMatMul", adjX=True, adjY=True)
for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"):
    case(kind, [image()], None, "Pool2D", **moving(2, 1), filterHeight=3, filterWidth=2)
for kind, table in ("RESIZE_BILINEAR", "ResizeBilinear"), ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"):
    for mode in ({}, {"alignCorners": True}, {"halfPixelCenters": True}):
        case(kind, [image(), ints(14, 4)], None, table, name="".join(mode), **mode)
    case(kind, [image(), ints(10, 9, is_fed=True)], None, table, name="to a size from an input")

for kind in ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"):
    case(kind, [fed(3, 4, 5), ints(0, -1)], None, "Reducer", keepDims=kind == "SUM")
for kind in ("REDUCE_ANY", "REDUCE_ALL"):
    case(kind, [fed(19, 2, dtype=BOOL), scalar(1)], BOOL, "Reducer")
case("MEAN", [fed(3, 4, 5), ints(1, is_fed=True)], None, "Reducer", name="over an axis from an input")
case("ARG_MAX", [image(), scalar(1)], I32, "ArgMax", outputType=schema.TensorType.INT32)
case("ARG_MIN", [image(), scalar(-1)], I64, "ArgMin", outputType=schema.TensorType.INT64)
case("TOPK_V2", [fed(3, 9), scalar(4)], [T(), T(I32)])
case("CUMSUM", [fed(3, 9), scalar(1)], None, "Cumsum", exclusive=True, reverse=True)
case("SOFTMAX", [image()], None, "Softmax", beta=0.5)
case("L2_NORMALIZATION", [image()], None, "L2Norm")
case(
    "LOCAL_RESPONSE_NORMALIZATION",
    [image(9)],
    None,
    "LocalResponseNormalization",
    radius=2,
    bias=1,
    alpha=0.3,
    beta=0.75,
)

case("SHAPE", [image()], I64, "Shape", outType=schema.TensorType.INT64)
case("RANK", [image()], I32)
case("RESHAPE", [image(), ints(-1, 8)])
case("RESHAPE", [image(), ints(4, -1, is_fed=True)], name="to a shape from an input")
case("RESHAPE", [image()], None, "Reshape", newShape=[14, -1], name="by its options")
case("SQUEEZE", [fed(1, 3, 1, 2)], None, "Squeeze", squeezeDims=[-2])
case("SQUEEZE", [fed(1, 3, 1, 2, signature=(-1, 3, 1, 2))], None, "Squeeze", name="of all")
case("EXPAND_DIMS", [fed(3, 2), scalar(-1)])
case("TRANSPOSE", [image(), ints(2, 0, 3, 1)])
case("REVERSE_V2", [image(), ints(1, 2)])
case("CONCATENATION", [image(), image(3)], None, "Concatenation", axis=-1)
case("PACK", [fed(3, 2), fixed(3, 2, low=1)], None, "Pack", valuesCount=2, axis=1)
case("UNPACK", [fed(3, 2, 4)], [T(), T()], "Unpack", num=2, axis=1)
case("SPLIT", [scalar(2), image()], [T(), T(), T()], "Split", numSplits=3)
case("SPLIT_V", [image(), ints(2, -1, 1), scalar(1)], [T(), T(), T()], "SplitV", numSplits=3)
case("TILE", [fed(3, 2), ints(2, 3)])
case("BROADCAST_TO", [fed(3, 1), ints(2, 3, 4)])
case("BROADCAST_ARGS", [ints(3, 1, is_fed=True), ints(2, 1, 4)], I32)
case("FILL", [ints(2, 3, is_fed=True), fed()])
case("RANGE", [fed(dtype=I32), scalar(40), scalar(3)], I32)
case("PAD", [image(), pairs(0, 0, 1, 2, 0, 3, 1, 0)])
case("PADV2", [fed(3, 2), pairs(1, 2, 0, 3), fed()])
for mode in (0, 1):
    case("MIRROR_PAD", [fed(3, 4), pairs(1, 2, 3, 0)], None, "MirrorPad", mode=mode, name=f"mode {mode}")
case("DEPTH_TO_SPACE", [image(8)], None, "DepthToSpace", blockSize=2)
case("SPACE_TO_DEPTH", [fed(2, 4, 6, 3)], None, "SpaceToDepth", blockSize=2)
case("SPACE_TO_BATCH_ND", [image(), ints(2, 3), pairs(0, 1, 2, 1)])
case("BATCH_TO_SPACE_ND", [fed(12, 3, 2, 2), ints(2, 3), pairs(0, 1, 2, 1)])

case("SLICE", [image(), ints(1, 2, 0, 1), ints(1, -1, 3, 2)])
case("SLICE", [fed(5, 6), ints(1, 2, is_fed=True), ints(-1, 3, is_fed=True)], name="by inputs")
SLICES = {
    "": ((0, -2, 5, 1), (2, 0, 1, 9), (1, -2, -1, 2), {}),
    "open": ((1, 1, 1, 1), (1, 3, 4, 2), (1, -1, -2, 1), {"beginMask": 0b1011, "endMask": 0b0101}),
    "dropping": ((1, -1, 0), (2, 0, 4), (1, 1, 1), {"shrinkAxisMask": 0b011}),
    "ellipsis": ((0, 0, 0, 1), (0, 0, 0, 3), (1, 1, 1, 1), {"ellipsisMask": 0b0010, "newAxisMask": 0b0101}),
    "offsets": ((1, 2, 1, 1), (1, 3, 2, 2), (1, 1, 1, 1), {"offset": True}),
}
for name, (*bounds, masks) in SLICES.items():
    case("STRIDED_SLICE", [image(), *(ints(*each) for each in bounds)], None, "StridedSlice", name=name, **masks)
case("GATHER", [image(), fed(2, 3, dtype=I32, low=0, high=6)], None, "Gather", axis=2)
case(
    "GATHER", [image(), fed(2, 3, 2, dtype=I64, low=0, high=6)], None, "Gather", axis=2, batchDims=1, name="in batches"
)
case("GATHER_ND", [image(), fed(3, 2, dtype=I32, low=0, high=2)])
case("EMBEDDING_LOOKUP", [fed(5, dtype=I32, low=0, high=9), fixed(9, 4)])
case(
    "ONE_HOT",
    [fed(3, 2, dtype=I32, low=-1, high=5), scalar(4), scalar(2, "f"), scalar(-1, "f")],
    None,
    "OneHot",
    axis=1,
)
case("WHERE", [fed(4, 5, dtype=BOOL)], I64)
case("SCATTER_ND", [fed(6, 1, dtype=I32, low=0, high=4), fed(6, 3), ints(4, 3)])
case("DYNAMIC_UPDATE_SLICE", [fed(5, 6), fed(2, 3), ints(1, 5, is_fed=True)])

CASES["IMAG of a plane's RFFT2D"] = [then([op("RFFT2D", [fed(2, 5, 300), ints(4, 256)], np.complex64)], "IMAG")]
_spectrum = [op("RFFT2D", [fed(3, 1, 13), ints(1, 16)], np.complex64)]
for kind in ("REAL", "IMAG", "COMPLEX_ABS"):
    CASES[f"{kind} of RFFT2D"] = [then(then(_spectrum, "RESHAPE", [ints(3, 9)], np.complex64), kind)]

_x = fed(2, 5, 3, signature=(-1, -1, 3))
_first = then(
    [op("SHAPE", [_x], I32, "Shape", outType=2)],
    "STRIDED_SLICE",
    [ints(0), ints(1), ints(1)],
    I32,
    "StridedSlice",
    shrinkAxisMask=1,
)
_shape = then(_first, "PACK", [scalar(-1)], I32, "Pack", valuesCount=2)
CASES["shape arithmetic"] = [[*_shape, op("RESHAPE", [_x, _shape[-1].outputs[0]])]]

CASES["IF"] = [
    [op("IF", [T(BOOL, np.array([False]), True), fed(3)], None, "If", thenSubgraphIndex=1, elseSubgraphIndex=2)],
    [op("NEG", [fed(3)])],
    [op("EXP", [fed(3)])],
]
_carried = [fed(dtype=I32), fed(3)]
_body = [op("ADD", [_carried[0], scalar(4)], I32), op("ADD", [_carried[1], _carried[1]])]
_test = op("LESS", [_carried[0], scalar(20)], BOOL)
CASES["WHILE"] = [
    [op("WHILE", _carried, [T(I32), T()], "While", condSubgraphIndex=1, bodySubgraphIndex=2)],
    ([_test], _carried, _test.outputs),
    (_body, _carried, [each.outputs[0] for each in _body]),
]
CASES["STABLEHLO_COMPOSITE"] = [
    [
        op(
            "STABLEHLO_COMPOSITE",
            [fed(3)],
            None,
            "StableHLOComposite",
            name="negate",
            decompositionSubgraphIndex=1,
            compositeAttributes=list(flexbuffers.Dumps({})),
        )
    ],
    [op("NEG", [fed(3)])],
]
case(
    "Convolution2DTransposeBias",
    [image(), fixed(3, 2, 2, 4), fixed(3)],
    T(fields={"shape": [2, 14, 12, 3]}),
    struct.pack("<3i", 1, 2, 2),
)

for name, regular, threshold, most in (
    ("fast", False, 0.2, 6),
    ("regular", True, 0.2, 6),
    ("few", False, 0.97, 6),
    ("roomy", False, 0.2, 50),
    ("few regular", True, 0.97, 20),
):
    options = {"max_detections": most, "max_classes_per_detection": 1, "num_classes": 3, "use_regular_nms": regular}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0, "detections_per_class": 3}
    options |= {"nms_score_threshold": threshold, "nms_iou_threshold": 0.3}
    inputs = [fed(1, 40, 4), fed(1, 40, 4, low=0, high=1), fixed(40, 4, low=0.2, high=0.8)]
    case("TFLite_Detection_PostProcess", inputs, [T() for _ in range(4)], bytes(flexbuffers.Dumps(options)), name=name)

CASES["DEQUANTIZE float16"] = [then([op("DEQUANTIZE", [fixed(3, 7, dtype=np.float16)])], "ADD", [fed(7)])]


def _sparse_weights():
    """4 by 4 in blocks of 2 by 2, of which those off the diagonal are stored."""

    def level(size, **fields):
        return schema.DimensionMetadataT(denseSize=size, **fields)

    listed = level(
        0,
        format=1,
        arraySegmentsType=1,
        arraySegments=schema.Int32VectorT([0, 1, 2]),
        arrayIndicesType=3,
        arrayIndices=schema.Uint8VectorT([1, 0]),
    )
    sparsity = schema.SparsityParametersT([0, 1, 2, 3], [0, 1], [level(2), listed, level(2), level(2)])
    return fixed(8, fields={"shape": [4, 4], "sparsity": sparsity})


CASES["DENSIFY"] = [then([op("DENSIFY", [_sparse_weights()])], "ADD", [fed(4)])]

for dtype, middle in (I8, 0), (U8, 128):
    name = np.dtype(dtype).name
    x, y = ({"dtype": dtype, "scale": scale, "zero": middle + zero} for scale, zero in ((0.02, -9), (0.03, 14)))
    scales = np.linspace(0.004, 0.009, 8).astype("f") if dtype == I8 else np.float32(0.006)
    w = {"dtype": dtype, "scale": scales, "zero": 0 if dtype == I8 else 119, "low": -127 if dtype == I8 else 0}
    bias = fixed(8, dtype=I32, low=-9000, high=9000, scale=np.float32(0.02) * scales)
    case("CONV_2D", [image(**x), fixed(8, 3, 3, 4, **w), bias], T(**y), "Conv2D", **moving(2, 1, SAME, RELU), name=name)
    case(
        "DEPTHWISE_CONV_2D",
        [image(8, **x), fixed(1, 3, 3, 8, axis=3, **w), bias],
        T(**y),
        "DepthwiseConv2D",
        **moving(1, 1, SAME, RELU_1),
        depthMultiplier=1,
        name=name,
    )
    case("FULLY_CONNECTED", [fed(5, 13, **x), fixed(8, 13, **w), bias], T(**y), "FullyConnected", name=name)
    case(
        "TRANSPOSE_CONV",
        [ints(2, 14, 12, 8), fixed(8, 3, 3, 4, **w), image(**x), bias],
        T(**y),
        "TransposeConv",
        **moving(2, 2),
        name=name,
    )
    for kind in ("ADD", "SUB", "MUL"):
        case(kind, [image(**x), fed(6, 4, **y)], T(**y), kind.title(), name=name)
    for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
        case(kind, [image(**x)], T(**x), "Pool2D", **moving(2, 1), filterHeight=3, filterWidth=2, name=name)
    for kind in ("HARD_SWISH", "RELU6", "QUANTIZE"):
        case(kind, [image(**x)], T(**y), name=name)
    probability = {"dtype": dtype, "scale": 1 / 256, "zero": middle - 128}
    case("LOGISTIC", [image(**x)], T(**probability), name=name)
    case("SOFTMAX", [image(**x)], T(**probability), "Softmax", beta=1.0, name=name)
    case("PRELU", [image(**x), fixed(1, 1, 4, **x)], T(**y), name=name)
    case("MEAN", [image(**x), ints(1, 2)], T(**y), "Reducer", name=name)
    case("PAD", [image(**x), pairs(0, 0, 1, 2, 0, 3, 0, 0)], T(**x), name=name)
    case(
        "CONCATENATION", [image(**x), image(3, **(x if dtype == I8 else y))], T(**x), "Concatenation", axis=3, name=name
    )
    case("RESIZE_BILINEAR", [image(**x), ints(9, 11)], T(**x), "ResizeBilinear", name=name)
    case("QUANTIZE", [image()], T(**x), name=f"float32 to {name}")
    case("DEQUANTIZE", [image(**x)], name=name)
case("QUANTIZE", [image(dtype=U8, scale=0.1, zero=127)], T(I8, scale=0.1, zero=-1), name="uint8 to int8")
case(
    "BATCH_MATMUL",
    [fed(2, 4, 9, dtype=I8, scale=0.02, zero=3), fed(2, 9, 5, dtype=I8, scale=0.01, zero=-4)],
    T(I8, scale=0.05),
    "BatchMatMul",
    name="int8",
)
case(
    "FULLY_CONNECTED",
    [fed(5, 13, dtype=I16, scale=1e-4), fixed(8, 13, dtype=I8, scale=0.01, low=-127), fixed(8, dtype=I64, scale=1e-6)],
    T(I16, scale=2e-3),
    "FullyConnected",
    name="int16",
)
_nibbles = fixed(24, dtype=I8, scale=0.1, fields={"shape": [6, 8], "type": schema.TensorType.INT4})
case(
    "FULLY_CONNECTED",
    [fed(5, 8, dtype=I8, scale=0.02), _nibbles, None],
    T(I8, scale=0.05),
    "FullyConnected",
    name="int4",
)

# Some overlaps are exactly a half. No box is empty, since LiteRT would list it again and again.
_corners = np.random.default_rng(0).integers(0, 3, (40, 4)).astype("f") + np.float32([0, 3, 3, 0])
for most in (5, 50):
    inputs = [T(data=_corners, fed=True), fed(40), scalar(most), scalar(0.5, "f"), scalar(-1, "f")]
    case("NON_MAX_SUPPRESSION_V4", inputs, [T(I32), T(I32)], name=str(most))
    case("NON_MAX_SUPPRESSION_V5", [*inputs, scalar(0, "f")], [T(I32), T(), T(I32)], name=str(most))
_soft = [fed(40, 4), fed(40), scalar(9), scalar(0.7, "f"), scalar(0.1, "f"), scalar(0.3, "f")]
case("NON_MAX_SUPPRESSION_V5", _soft, [T(I32), T(), T(I32)], name="soft")
case("UNIQUE", [fed(30, dtype=I32)], [T(I32), T(I32)], "Unique")
case("BUCKETIZE", [fed(5, 6, dtype=I32)], I32, "Bucketize", boundaries=[-3, 0.5, 4])
case("SEGMENT_SUM", [fed(5, 3), ints(0, 0, 1, 2, 2, is_fed=True)])
for kind in ("SUM", "PROD", "MAX", "MIN"):
    case(f"UNSORTED_SEGMENT_{kind}", [fed(5, 3), ints(2, -1, 0, 2, 0, is_fed=True), ints(4)])
case("SPARSE_TO_DENSE", [pairs(0, 1, 2, 3), ints(3, 4), fed(2), scalar(7, "f")], None, "SparseToDense")
case("REVERSE_SEQUENCE", [fed(2, 3, 4, 5), ints(1, 0, 3, 2)], None, "ReverseSequence", seqDim=1, batchDim=2)
case("MATRIX_DIAG", [fed(2, 3)])
case("MATRIX_SET_DIAG", [fed(2, 3, 4), fed(2, 3)])
case("BITCAST", [fed(2, 3)], I32)
for padding, sides in (SAME, (6, 4, 10)), (VALID, (7, 6, 10)):
    inputs = [ints(2, *sides, 3), fixed(3, 2, 2, 3, 4), fed(2, 3, 4, 5, 4), fixed(3)]
    options = {"strideD": 2, "dilationHFactor": 2, **moving(1, 2, padding)}
    case("CONV_3D_TRANSPOSE", inputs, None, "Conv3D", **options, name=str(padding))


_random = np.random.default_rng(1)


def small(*shape, **fields):
    """Distinct weights, even for one shape."""
    if "scale" in fields:
        return T(data=_random.integers(-127, 128, shape).astype(fields["dtype"]), **fields)
    return T(data=_random.uniform(-0.6, 0.6, shape).astype("f"))


def lstm_parameters(coupled=False, peepholes=False, outputs=0, weights=None, biases=None):
    """Those of 4 cells on 3 features. `outputs` is the size of a projection."""

    def gates(*shape, fields):
        return [None if coupled and not gate else small(*shape, **fields or {}) for gate in range(4)]

    return [
        *gates(4, 3, fields=weights),
        *gates(4, outputs or 4, fields=weights),
        *(gates(4, fields=None)[:3] if peepholes else [None] * 3),
        *gates(4, fields=biases),
        *([small(outputs, 4), small(outputs)] if outputs else [None] * 2),
    ]


def lstm(kind, x, name, outputs=0, scales=(), options=None, **layout):
    inputs = [x, *lstm_parameters(outputs=outputs, **layout), variable(2, outputs or 4), variable(2, 4), *scales]
    table = "LSTM" if kind == "LSTM" else "UnidirectionalSequenceLSTM"
    case(kind, inputs, None, table, name=name, **{"fusedActivationFunction": TANH, **(options or {})})


TANH, SEQUENCE = 4, "UNIDIRECTIONAL_SEQUENCE_LSTM"
lstm(SEQUENCE, fed(2, 5, 3), "", scales=[None] * 4)
lstm(
    SEQUENCE, fed(5, 2, 3), "clipped", 6, peepholes=True, options={"timeMajor": True, "cellClip": 0.3, "projClip": 0.4}
)
lstm(SEQUENCE, fed(2, 5, 3), "normalised", scales=[None, small(4), small(4), small(4)], coupled=True, peepholes=True)
lstm("LSTM", fed(2, 3), "", scales=[small(4) for _ in range(4)], options={"fusedActivationFunction": RELU})
for merges in (False, True):
    states = [variable(2, size) for size in (5, 4, 5, 4)]
    inputs = [
        fed(5, 2, 3) if merges else fed(2, 5, 3),
        *lstm_parameters(outputs=5, coupled=True),
        *lstm_parameters(outputs=5),
        *states,
        *[None] * 9,
    ]
    options = {"fusedActivationFunction": TANH, "mergeOutputs": merges, "timeMajor": merges}
    outputs = [T()] if merges else [T(), T()]
    case("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, outputs, "BidirectionalSequenceLSTM", **options, name=str(merges))
for kind, table, x in ("RNN", "RNN", fed(2, 3)), ("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNN", fed(2, 5, 3)):
    case(kind, [x, small(4, 3), small(4, 4), small(4), variable(2, 4)], None, table, fusedActivationFunction=TANH)
inputs = [fed(2, 3), small(6, 3), small(6, 4), small(3), variable(2, 24)]
case("SVDF", inputs, None, "SVDF", rank=2, fusedActivationFunction=RELU)


def handle(name):
    return op(
        "VAR_HANDLE", [], T(fields={"type": schema.TensorType.RESOURCE}), "VarHandle", container="", sharedName=name
    )


def streaming():
    """Keeps its last 5 samples, which do not start as zeros, and scales them by a resource that never changes."""
    (buffer, gain), setups = ([handle("buffer"), handle("gain")] for _ in range(2))
    old, factor = (op("READ_VARIABLE", each.outputs) for each in (buffer, gain))
    joined = op("CONCATENATION", [*old.outputs, fed(2)], None, "Concatenation")
    tail = op("SLICE", [*joined.outputs, ints(2), ints(5)])
    main = [op("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1), buffer, gain, old, factor, joined, tail]
    main += [op("ASSIGN_VARIABLE", [*buffer.outputs, *tail.outputs], []), op("MUL", [*joined.outputs, *factor.outputs])]
    assignments = [op("ASSIGN_VARIABLE", [*each.outputs, fixed(size)], []) for each, size in zip(setups, (5, 7))]
    return [main, ([*setups, *assignments], [], [])]


CASES["resources"] = streaming()


def spectrogram(audio, window, stride, squared=True):
    options = {"window_size": window, "stride": stride, "magnitude_squared": squared}
    return op("AudioSpectrogram", [audio], None, bytes(flexbuffers.Dumps(options)))


def cepstrum(power, rate, lowest=20, bands=10, coefficients=6):
    options = {"lower_frequency_limit": lowest, "upper_frequency_limit": 4000}
    options |= {"filterbank_channel_count": bands, "dct_coefficient_count": coefficients}
    return op("Mfcc", [power, rate], None, bytes(flexbuffers.Dumps(options)))


CASES["AudioSpectrogram"] = [[spectrogram(fed(40, 2), 12, 5, squared=False)]]
CASES["Mfcc"] = [[cepstrum(fed(2, 3, 65, low=0), ints(16000))]]
case("QUANTIZE", [fed(3, 7, dtype=I16, scale=0.5)], T(I32, scale=0.3), name="int16 to int32")
for kind in ("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"):
    case(kind, [ints(3, 5)], None, "Random", seed=1, seed2=2)
case("MULTINOMIAL", [fed(2, 6), scalar(5)], I32, "Random", seed=1, seed2=2)
