"""What ONNX's node tests leave out: open axes, constant weights, older operator sets and other domains."""

import numpy as np
import pytest
from ml_dtypes import float4_e2m1fn, float8_e4m3fn, int4, uint4

from tests.formats.onnx.support import assert_agrees, floats, run, single, whole

f32 = np.float32
IMAGE, TOKENS = floats(2, 4, 7, 6), floats(2, 5, 12)
BYTES, SIGNED = whole(0, 256, 2, 4, 7, 6, dtype=np.uint8), whole(-60, 60, 12, 8, dtype=np.int8)
QUANTIZED, OTHER = (f32(0.0513), np.uint8(120)), (f32(0.0871), np.uint8(97))
LENGTHS, FLAGS = np.int32([5, 3]), np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
ANGLES = floats(16, 8)
REGIONS = f32([[0.5, 1, 5, 6], [-2, -2, 3, 9], [4, 4, 4.2, 4.1]])


def case(operator, *inputs, **options):
    return pytest.param(operator, inputs, options, id=operator.rpartition(".")[2])


def microsoft(operator, *inputs, **options):
    return case(f"com.microsoft.{operator}", *inputs, **options)


def ml(operator, *inputs, **options):
    return case(f"ai.onnx.ml.{operator}", *inputs, **options)


def recurrent(operator, gates, ways=2, states=1, **options):
    weights = floats(ways, gates * 4, 3), floats(ways, gates * 4, 4), floats(ways, 2 * gates * 4)
    starts = [floats(ways, 2, 4, seed=index) for index in range(states)] + [floats(ways, 12)] * (states - 1)
    direction = "bidirectional" if ways == 2 else "reverse"
    common = {"fed": (0, 4, 5), "outputs": 1 + states, "hidden_size": 4, "direction": direction}
    return case(operator, floats(5, 2, 3), *weights, LENGTHS, *starts, **common, **options)


STANDARD = [
    case("Affine", IMAGE, alpha=2.0, beta=0.5, opset=8),
    case("Scale", IMAGE, scale=2.0, opset=8),
    case("ImageScaler", IMAGE, scale=0.5, bias=[1.0, 2.0, 3.0, 4.0], opset=8),
    case("ScaledTanh", IMAGE, alpha=2.0, beta=0.5, opset=8),
    case("ParametricSoftplus", IMAGE, alpha=2.0, beta=0.5, opset=8),
    case("Crop", IMAGE, border=[1, 2, 0, 3], opset=8),
    case("Crop", IMAGE, border=[1, 2, 0, 0], scale=[2, 3], opset=8),
    case("DynamicSlice", IMAGE, [1, -3], [9, -1], [3, 1], opset=9),
    recurrent("LSTM", 4, states=2),
    recurrent(
        "LSTM",
        4,
        1,
        2,
        clip=0.7,
        input_forget=1,
        activations=["HardSigmoid", "Relu", "Softsign"],
        activation_alpha=[0.3],
        activation_beta=[0.4],
    ),
    recurrent("GRU", 3),
    recurrent("GRU", 3, linear_before_reset=1),
    recurrent("RNN", 1),
    case("MaxPool", IMAGE, outputs=2, kernel_shape=[3, 2], pads=[1, 1, 1, 0], strides=[2, 2], ceil_mode=1),
    case("MaxPool", IMAGE, outputs=2, kernel_shape=[2, 2], dilations=[2, 1], storage_order=1),
    case("AveragePool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_LOWER"),
    case("AveragePool", floats(1, 2, 1, 2), kernel_shape=[2, 3], strides=[2, 2]),
    case("LpPool", IMAGE, kernel_shape=[3, 2], strides=[2, 2], p=3),
    case("ConvTranspose", IMAGE, floats(4, 3, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER"),
    case("ConvTranspose", IMAGE, floats(4, 3, 3, 3), strides=[2, 2], auto_pad="SAME_LOWER", group=2),
    case("ConvTranspose", IMAGE, floats(4, 3, 4, 3), strides=[2, 2], output_shape=[15, 12]),
    case(
        "ConvInteger", BYTES[None], whole(0, 256, 3, 2, 2, 2, 2, dtype=np.uint8), np.uint8(9), np.uint8(5), pads=[1] * 6
    ),
    case("LRN", IMAGE, size=3),
    case("GroupNormalization", IMAGE, floats(4), floats(4, seed=1), num_groups=2),
    case("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], opset=7),
    case("Resize", IMAGE, f32([1, 1, 0.6, 2.4]), opset=10),
    case("Resize", IMAGE, f32([1, 1, 0.6, 2.4]), opset=10, mode="linear"),
    case("Resize", floats(1, 2, 10, 20), None, f32([1, 1, 0.7, 1.3]), mode="cubic", exclude_outside=1),
    case("Resize", IMAGE, None, None, [2, 4, 3, 4], mode="linear", antialias=1),
    case(
        "Resize",
        IMAGE,
        f32([]),
        f32([]),
        [2, 4, 9, 13],
        opset=11,
        coordinate_transformation_mode="tf_half_pixel_for_nn",
    ),
    case("GridSample", IMAGE, floats(2, 3, 5, 2), fed=(0, 1), padding_mode="reflection"),
    case("GridSample", IMAGE, floats(2, 3, 5, 2), fed=(0, 1), mode="cubic", padding_mode="border", align_corners=1),
    case("GridSample", IMAGE, floats(2, 3, 5, 2), fed=(0, 1), mode="nearest", padding_mode="reflection"),
    case("RoiAlign", IMAGE, REGIONS, [1, 0, 1], fed=(0, 1, 2), output_height=2, output_width=3),
    case("RoiAlign", IMAGE, REGIONS, [1, 0, 1], fed=(0, 1, 2), opset=10, mode="max", sampling_ratio=2, output_width=2),
    case("RoiAlign", IMAGE, REGIONS[:0], np.arange(0), fed=(0, 1, 2)),
    case("MaxRoiPool", IMAGE, np.c_[f32([1, 0, 1]), abs(REGIONS)], fed=(0, 1), pooled_shape=[2, 3]),
    case("Einsum", IMAGE, floats(6, 3), floats(2, 3), equation="b...hw,wk,bk->h...b"),
    case("Einsum", floats(3, 4, 3), floats(4), equation="iji,j"),
    case("CumSum", TOKENS, -1, exclusive=1, reverse=1),
    case("TopK", whole(0, 50, 2, 3000).astype(f32), [7], outputs=2),
    case("TopK", TOKENS, outputs=2, k=2, axis=1, opset=9),
    case("NonMaxSuppression", floats(2, 40, 4), floats(2, 3, 40), [9], f32([0.2]), f32([-0.5]), fed=(0, 1)),
    case("Unique", whole(0, 3, 9, 2), outputs=4, axis=0, sorted=0),
    case("DFT", floats(2, 12, 1), onesided=1),
    case("STFT", floats(2, 64, 1), 8, floats(16)),
    case("Clip", TOKENS, min=-0.5, max=0.25, opset=7),
    case("Pad", IMAGE, pads=[0, 0, 1, 2, 0, 0, 3, 1], mode="reflect", opset=7),
    case("Slice", IMAGE, starts=[1, -3], ends=[1000, -1], axes=[1, 3], opset=7),
    case("Split", IMAGE, outputs=2, split=[1, 3], axis=1, opset=7),
    case("Squeeze", floats(1, 3, 1), opset=7),
    case("ReduceL2", IMAGE, axes=[1, -1], keepdims=0, opset=11),
    case("LogSoftmax", IMAGE, axis=2, opset=11),
    case("Hardmax", IMAGE, opset=11),
    case("Dropout", TOKENS, ratio=0.3, opset=7),
    case("Cast", f32([1.5, -2, np.inf, 1e-9]), to=8),
    case("Cast", np.array(["12", "-3.5e2", "INF"], object), to=1),
    case(
        "Attention",
        TOKENS,
        floats(2, 7, 6),
        floats(2, 7, 6),
        fed=(0, 1, 2),
        q_num_heads=4,
        kv_num_heads=2,
        is_causal=1,
        opset=23,
    ),
]
PROJECTION = floats(12, 36) / 3, floats(36)
CACHES = floats(2, 1, 3, 16), floats(2, 1, 3, 16, seed=1)
SENTENCES = np.array(["Hello, wide  wörld", "", "a b;cd"], object)
MICROSOFT = [
    *(
        microsoft(
            "MatMulBnb4",
            floats(2, 3, 41),
            whole(0, 256, 144, dtype=np.uint8),
            floats(18),
            K=41,
            N=7,
            block_size=16,
            quant_type=kind,
        )
        for kind in (0, 1)
    ),
    *(
        microsoft(
            "GatherBlockQuantized",
            whole(0, 256, 9, 6 * bits, dtype=np.uint8),
            [[8, -2], [0, 9]],
            floats(9, 3),
            zeros,
            fed=(1,),
            block_size=16,
            bits=bits,
        )
        for bits, zeros in (
            (4, None),
            (8, whole(0, 256, 9, 3, dtype=np.uint8)),
            (4, whole(0, 256, 9, 2, dtype=np.uint8)),
        )
    ),
    microsoft("GatherBlockQuantized", whole(-8, 8, 9, 40).astype(int4), [8, -2], floats(9, 3), fed=(1,), block_size=16),
    microsoft(
        "GatherBlockQuantized",
        whole(0, 16, 9, 40).astype(uint4),
        [8, -2],
        floats(9, 3),
        whole(0, 16, 9, 3).astype(uint4),
        fed=(1,),
        block_size=16,
    ),
    *(
        microsoft("GatherBlockQuantized", floats(20, 40).astype(kind), [19, -2, 3, 20], scales, fed=(1,), **options)
        for kind, scales, options in (
            (float8_e4m3fn, floats(20, 3), {"block_size": 16}),
            (float8_e4m3fn, floats(1, 1), {"block_size": 0}),
            (float4_e2m1fn, floats(20, 1), {"block_size": 0}),
            (float4_e2m1fn, floats(1, 40), {"block_size": 0, "quantize_axis": 0}),
            (int4, floats(2, 40), {"block_size": 16, "quantize_axis": 0}),
        )
    ),
    microsoft(
        "QEmbedLayerNormalization",
        whole(0, 9, 2, 5, dtype=np.int32),
        FLAGS,
        *(
            whole(0, 256, *shape, dtype=np.uint8, seed=seed)
            for seed, shape in enumerate([(9, 8), (6, 8), (2, 8), (8,), (8,)])
        ),
        FLAGS,
        *f32([0.01, 0.02, 0.03, 0.04, 0.05]),
        *np.uint8([100, 110, 120, 130, 140]),
        outputs=2,
    ),
    microsoft("NhwcMaxPool", BYTES, kernel_shape=[2, 3], strides=[2, 1], pads=[1, 0, 0, 1]),
    microsoft("CDist", floats(5, 3), floats(4, 3), metric="euclidean"),
    microsoft("CDist", floats(5, 3), floats(4, 3), metric="sqeuclidean"),
    microsoft("Inverse", floats(2, 3, 3)),
    microsoft("Tokenizer", SENTENCES, tokenexp="[a-zA-Z0-9_]+", mark=0, mincharnum=1, pad_value="#"),
    microsoft("Tokenizer", SENTENCES[None], separators=[" ", "[,;]"], mark=1, mincharnum=2, pad_value="#"),
    microsoft("Tokenizer", SENTENCES, separators=[""], mark=0, mincharnum=1, pad_value="#"),
    microsoft("Tokenizer", SENTENCES, tokenexp=".", mark=1, mincharnum=1, pad_value="#"),
    microsoft("Attention", TOKENS, *PROJECTION, LENGTHS, fed=(0, 3), num_heads=3),
    microsoft("Attention", TOKENS, *PROJECTION, np.int32([5, 4, 0, 2]), fed=(0, 3), num_heads=3, scale=0.2),
    microsoft(
        "Attention", TOKENS, *PROJECTION, FLAGS, None, floats(2, 2, 5, 5), num_heads=2, qkv_hidden_sizes=[10, 10, 16]
    ),
    microsoft(
        "Attention",
        TOKENS,
        *PROJECTION,
        None,
        floats(2, 2, 3, 4, 4),
        fed=(0, 4),
        outputs=2,
        num_heads=3,
        unidirectional=1,
    ),
    microsoft(
        "MultiHeadAttention",
        TOKENS,
        floats(2, 5, 12, seed=1),
        floats(2, 5, 6),
        floats(30),
        FLAGS,
        fed=(0, 1, 2, 4),
        num_heads=3,
    ),
    microsoft("RotaryEmbedding", floats(2, 5, 32), [3], np.cos(ANGLES), np.sin(ANGLES), num_heads=2, interleaved=1),
    microsoft(
        "GroupQueryAttention",
        floats(2, 1, 32),
        floats(2, 1, 16),
        floats(2, 1, 16, seed=1),
        *CACHES,
        np.int32([3, 3]),
        np.int32(4),
        np.cos(ANGLES),
        np.sin(ANGLES),
        fed=range(7),
        outputs=3,
        num_heads=2,
        kv_num_heads=1,
        do_rotary=1,
    ),
    microsoft(
        "GroupQueryAttention",
        floats(2, 5, 64),
        None,
        None,
        None,
        None,
        np.int32([4, 4]),
        np.int32(5),
        outputs=3,
        num_heads=2,
        kv_num_heads=1,
        local_window_size=2,
    ),
    microsoft(
        "SkipLayerNormalization",
        TOKENS,
        floats(2, 5, 12, seed=1),
        floats(12),
        floats(12, seed=1),
        floats(12, seed=2),
        fed=(0, 1),
    ),
    microsoft("SkipSimplifiedLayerNormalization", TOKENS, floats(2, 5, 12, seed=1), floats(12), fed=(0, 1)),
    microsoft(
        "EmbedLayerNormalization",
        whole(0, 9, 2, 5, dtype=np.int32),
        FLAGS,
        floats(9, 12),
        floats(8, 12),
        floats(2, 12),
        floats(12),
        floats(12, seed=1),
        FLAGS,
        fed=(0, 1, 7),
        outputs=2,
    ),
    microsoft("BiasGelu", TOKENS, floats(12)),
    microsoft("FastGelu", TOKENS, floats(12)),
    microsoft("QuickGelu", TOKENS),
    microsoft("FusedMatMul", TOKENS, floats(7, 2, 12), fed=(0, 1), alpha=0.5, transB=1, transBatchB=1),
    microsoft("FusedGemm", TOKENS[0], floats(12, 3), floats(3), activation="LeakyRelu", activation_alpha=0.2),
    *(
        microsoft(
            "FusedGemm",
            TOKENS[0],
            floats(12, 3),
            activation=name,
            activation_alpha=0.5,
            activation_beta=0.3,
            activation_gamma=2.0,
        )
        for name in ("Selu", "Celu", "ParametricSoftplus", "ScaledTanh", "HardSigmoid", "ThresholdedRelu", "Softsign")
    ),
    microsoft(
        "FusedConv",
        IMAGE,
        floats(4, 4, 1, 1),
        floats(4),
        IMAGE,
        fed=(0, 3),
        activation="Clip",
        activation_params=[-1.0, 2.0],
    ),
    microsoft("DynamicQuantizeMatMul", TOKENS, SIGNED, abs(floats(8)), whole(-3, 3, 8, dtype=np.int8), floats(8)),
    microsoft(
        "MatMulIntegerToFloat", BYTES.reshape(-1, 12), SIGNED, f32(0.1), abs(floats(8)), np.uint8(7), None, floats(8)
    ),
    microsoft(
        "QAttention",
        BYTES.reshape(2, -1, 12),
        np.tile(SIGNED, 3),
        floats(24),
        f32(0.01),
        f32(0.01),
        None,
        np.uint8(128),
        np.int8(0),
        num_heads=2,
    ),
    microsoft(
        "MatMulNBits",
        floats(2, 40),
        whole(0, 256, 6, 3, 8, dtype=np.uint8),
        floats(18),
        whole(0, 256, 12, dtype=np.uint8),
        K=40,
        N=6,
        bits=4,
        block_size=16,
    ),
    microsoft(
        "MatMulNBits",
        floats(2, 48),
        whole(0, 256, 6, 3, 8, dtype=np.uint8),
        floats(6, 3),
        whole(0, 16, 6, 3).astype(f32),
        whole(0, 3, 48, dtype=np.int32),
        K=48,
        N=6,
        block_size=16,
    ),
    *(
        microsoft(
            "MatMulNBits",
            floats(2, 48),
            whole(0, 256, rows, 3, 8, dtype=np.uint8),
            floats(rows, 3),
            None,
            None,
            floats(6),
            fed=fed,
            K=48,
            N=6,
            block_size=16,
        )
        for rows, fed in ((0, (0,)), (0, (0, 1, 2)), (6, (0, 1, 2)))
    ),
    microsoft("Gelu", TOKENS),
    microsoft("Trilu", TOKENS, 1, upper=0),
    microsoft("TransposeMatMul", TOKENS, floats(7, 12), transB=1),
    microsoft("GridSample", IMAGE, floats(2, 3, 5, 2), fed=(0, 1)),
    microsoft("QuantizeLinear", IMAGE, *QUANTIZED),
    microsoft("DequantizeLinear", BYTES, *QUANTIZED),
    microsoft("QLinearAdd", BYTES, *QUANTIZED, BYTES[0, 0], *OTHER, f32(0.1139), np.uint8(128)),
    microsoft("QLinearMul", BYTES, *QUANTIZED, BYTES[0, 0], *OTHER, f32(0.3139), np.uint8(128)),
    microsoft("QLinearSigmoid", BYTES, *QUANTIZED, f32(1 / 256), np.uint8(0)),
    microsoft("QLinearLeakyRelu", BYTES, *QUANTIZED, *OTHER, alpha=0.3),
    microsoft("QLinearGlobalAveragePool", BYTES, *QUANTIZED, *OTHER, channels_last=0),
    microsoft("QLinearAveragePool", BYTES, *QUANTIZED, *OTHER, kernel_shape=[2, 3]),
    microsoft("QLinearConcat", *OTHER, BYTES, *QUANTIZED, BYTES, *OTHER, fed=(2, 5), axis=1),
    microsoft("QLinearSoftmax", BYTES, *QUANTIZED, f32(1 / 256), np.uint8(0), axis=1, attributes={"opset": 13}),
    microsoft(
        "QGemm",
        BYTES.reshape(-1, 12),
        *QUANTIZED,
        SIGNED.T,
        f32(0.00713),
        np.int8(0),
        whole(-999, 999, 8, dtype=np.int32),
        *OTHER,
        transB=1,
    ),
]
ROWS = np.where(whole(0, 9, 20, 3) == 0, np.nan, whole(-2, 3, 20, 3) / 2).astype(f32)
TREES = {
    "nodes_treeids": [0, 0, 0, 0, 0, 1, 1, 1],
    "nodes_nodeids": [0, 1, 2, 3, 4, 0, 1, 2],
    "nodes_featureids": [0, 0, 2, 0, 0, 1, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "BRANCH_GT", "LEAF", "LEAF", "BRANCH_LT", "LEAF", "LEAF"],
    "nodes_values": [0.0, 0.0, 0.5, 0.0, 0.0, -0.5, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 3, 0, 0, 1, 0, 0],
    "nodes_falsenodeids": [2, 0, 4, 0, 0, 2, 0, 0],
    "nodes_missing_value_tracks_true": [1, 0, 0, 0, 0, 0, 0, 0],
}


def votes(prefix, ids, weights):
    columns = {"treeids": [0, 0, 0, 1, 1], "nodeids": [1, 3, 4, 1, 2], "ids": ids, "weights": weights}
    return TREES | {f"{prefix}_{name}": column for name, column in columns.items()}


def machine(classes, kernel, **more):
    vectors = {"support_vectors": floats(classes * 24).tolist(), "vectors_per_class": [2] * classes}
    pairs = {"coefficients": floats((classes - 1) * classes * 2).tolist(), "rho": [0.1, -0.2, 0.3][: 2 * classes - 3]}
    kernels = {"kernel_type": kernel, "kernel_params": [0.1, 0.5, 3.0], "classlabels_ints": [4, 5, 6][:classes]}
    return ml("SVMClassifier", TOKENS.reshape(10, 12), outputs=2, **vectors, **pairs, **kernels, **more)


MIXED, CHANCES = [0.3, -1.2, 0.8, 0.45, -0.1], [0.1, 0.45, 0.3, 0.45, 0.02]
LINE = {"coefficients": floats(36).tolist(), "intercepts": [0.5, -1.0, 0.2]}
CLASSICAL = [
    ml("TreeEnsembleRegressor", ROWS, n_targets=2, base_values=[1.0, 2.0], **votes("target", [0, 0, 0, 1, 1], MIXED)),
    ml("TreeEnsembleRegressor", ROWS, n_targets=1, aggregate_function="MAX", **votes("target", [0] * 5, MIXED)),
    ml(
        "TreeEnsembleClassifier",
        ROWS,
        outputs=2,
        classlabels_strings=list("abc"),
        post_transform="SOFTMAX",
        **votes("class", [0, 1, 2, 1, 0], CHANCES),
    ),
    ml("TreeEnsembleClassifier", ROWS, outputs=2, classlabels_int64s=[0, 1], **votes("class", [0] * 5, CHANCES)),
    ml(
        "TreeEnsembleClassifier",
        ROWS,
        outputs=2,
        classlabels_int64s=[0, 1],
        post_transform="LOGISTIC",
        base_values=[0.2],
        **votes("class", [0] * 5, MIXED),
    ),
    ml("LinearClassifier", TOKENS[0], outputs=2, classlabels_ints=[4, 5, 6], post_transform="LOGISTIC", **LINE),
    ml("LinearRegressor", TOKENS[0], targets=3, **LINE),
    ml(
        "SVMRegressor",
        TOKENS[0] / 3,
        n_supports=3,
        support_vectors=LINE["coefficients"],
        coefficients=[1.0, -2.0, 3.0],
        rho=[0.5],
        kernel_type="RBF",
        kernel_params=[0.1, 0.0, 3.0],
    ),
    machine(3, "POLY"),
    machine(2, "SIGMOID"),
    machine(3, "RBF", prob_a=[-2.0, -1.0, -3.0], prob_b=[0.1, 0.3, -0.2]),
    machine(2, "LINEAR", prob_a=[-2.0], prob_b=[0.1]),
    ml("ZipMap", TOKENS[0, :, :2], classlabels_strings=["no", "yes"]),
    ml("Scaler", ROWS, offset=[1.0, 2.0, 3.0], scale=[0.5, 2.0, -1.0]),
    ml("Normalizer", TOKENS[0], norm="L1"),
    ml("Imputer", ROWS, imputed_value_floats=[7.0, 8.0, 9.0], replaced_value_float=np.nan),
    ml("OneHotEncoder", np.array([["b"], ["?"], ["a"]], object), cats_strings=["a", "b"]),
    ml("OneHotEncoder", np.array([[3], [1]]), cats_int64s=[1, 3], zeros=0),
    ml("CategoryMapper", np.array([1, 5, 2]), cats_int64s=[1, 2], cats_strings=["a", "b"]),
    ml("FeatureVectorizer", TOKENS[0], TOKENS[1], inputdimensions=[12, 12]),
]


@pytest.mark.parametrize(("operator", "inputs", "options"), STANDARD + MICROSOFT + CLASSICAL)
def test_operator_agrees_with_onnx_runtime(operator, inputs, options):
    assert_agrees(*single(operator, *inputs, **options))


def test_packed_zero_points_follow_the_groups_of_rows_as_unpacked_ones_do():
    weights = floats(2, 32), whole(0, 256, 2, 2, 8, dtype=np.uint8), floats(2, 2)
    groups = whole(0, 2, 32, dtype=np.int32)
    packed, unpacked = (
        run(*single("com.microsoft.MatMulNBits", *weights, zeros, groups, K=32, N=2, block_size=16))
        for zeros in (np.uint8([[0x21], [0xF3]]), f32([[1, 2], [3, 15]]))
    )
    np.testing.assert_array_equal(packed, unpacked)


def test_random_numbers_follow_their_distribution_and_their_seed():
    like = np.zeros(20_000, f32)
    (normal,), (again,) = (run(*single("RandomNormalLike", like, mean=3.0, scale=2.0, seed=1.0)) for _ in range(2))
    (uniform,) = run(*single("RandomUniformLike", like, low=-1.0, high=3.0, seed=2.0))
    (classes,) = run(*single("Multinomial", np.log(f32([[0.1, 0.6, 0.3]])), sample_size=20_000, seed=3.0))
    (kept,) = run(*single("Dropout", like + 1, f32(0.25), True, seed=4))
    np.testing.assert_array_equal(normal, again)
    measured = [
        normal.mean(),
        normal.std(),
        uniform.min(),
        uniform.max(),
        *np.bincount(classes[0]) / 20_000,
        kept.mean(),
        (kept == 0).mean(),
    ]
    np.testing.assert_allclose(measured, [3, 2, -1, 3, 0.1, 0.6, 0.3, 1, 0.25], atol=0.04)
