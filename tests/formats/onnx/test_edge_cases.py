"""Small cases that other engines got wrong, and the meaning of shapes and control flow."""

from collections import Counter

import numpy as np
import pytest

import cliffless
from cliffless.errors import InputError, UnsupportedError
from cliffless.formats.request import VariantNeededError
from tests.formats.onnx.support import assert_agrees, floats, parse, read, run, single, whole


def f32(values):
    return np.array(values, np.float32)


ROW, FIVE, TEN = f32([[[1, 2, 3, 4]]]), f32([[[1, 2, 3, 4, 5]]]), np.arange(10)
NEAREST_FLOOR = {"mode": "nearest", "coordinate_transformation_mode": "half_pixel", "nearest_mode": "floor"}
HALVING = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1}
CASES = {
    "same upper": ("Conv", [ROW, f32([[[1, 1, 1]]])], {"strides": [2], "auto_pad": "SAME_UPPER"}, [[[6, 7]]]),
    "same lower": ("Conv", [ROW, f32([[[1, 1, 1]]])], {"strides": [2], "auto_pad": "SAME_LOWER"}, [[[3, 9]]]),
    "no window starts in padding": ("MaxPool", [FIVE], HALVING | {"pads": [1, 1]}, [[[1, 3, 5]]]),
    "ceil mode adds no padding": ("AveragePool", [FIVE], HALVING | {"count_include_pad": 1}, [[[1.5, 3.5, 5]]]),
    "nearest is not repetition": ("Resize", [ROW[0, 0], None, f32([2])], NEAREST_FLOOR, [1, 1, 1, 2, 2, 3, 3, 4]),
    "linear upsample": (
        "Upsample",
        [f32([[1, 2], [3, 4]]), f32([2, 2])],
        {"mode": "linear", "opset": 9},
        [[1, 1.5, 2, 2], [2, 2.5, 3, 3], [3, 3.5, 4, 4], [3, 3.5, 4, 4]],
    ),
    "softmax 11": ("Softmax", [np.zeros((2, 3, 4), np.float32)], {"opset": 11}, np.full((2, 3, 4), 1 / 12)),
    "softmax 13": ("Softmax", [np.zeros((2, 3, 4), np.float32)], {"opset": 13}, np.full((2, 3, 4), 1 / 4)),
    "slice backwards": ("Slice", [TEN, [9], [0], [0], [-3]], {}, [9, 6, 3]),
    "slice to the end": ("Slice", [TEN, [1], [2**63 - 1], [0], [2]], {}, [1, 3, 5, 7, 9]),
    "negative pad": ("Pad", [TEN[:5], [-1, 2]], {}, [1, 2, 3, 4, 0, 0]),
    "no saturation": (
        "MatMulInteger",
        [np.full((1, 64), 255, np.uint8), np.full((64, 1), 127, np.int8)],
        {},
        [[2072640]],
    ),
    "ties to even": (
        "QuantizeLinear",
        [f32([0.5, 1.5, 2.5, 1e10, -1e10]), f32(1), np.int8(0)],
        {},
        [0, 2, 2, 127, -128],
    ),
    "product of no depth": ("MatMul", [floats(2, 0), floats(0, 3)], {}, np.zeros((2, 3))),
    "batch of none": ("Conv", [floats(0, 2, 5, 5), floats(3, 2, 3, 3)], {}, np.zeros((0, 3, 3, 3))),
    "division by zero": ("Div", [np.array([7, -(2**63)]), np.array([0, -1])], {}, [0, -(2**63)]),
    "exact integer power": ("Pow", [np.array([3, -1, 2]), np.array([39, 101, -1])], {}, [3**39, -1, 0]),
}


@pytest.mark.parametrize("fed", ["nothing", "the first input", "every input"])
@pytest.mark.parametrize("case", CASES)
def test_known_result_holds_whether_inputs_are_fed_or_constant(case, fed):
    operator, inputs, attributes, expected = CASES[case]
    present = [index for index, given in enumerate(inputs) if given is not None]
    indices = {"nothing": [], "the first input": [0], "every input": present}[fed]
    (result,) = run(*single(operator, *inputs, fed=indices, **attributes))
    assert result.shape == np.shape(expected)
    np.testing.assert_array_equal(result, np.asarray(expected, result.dtype))


def test_inner_values_of_a_fusion_stay_available_to_outputs_readers_and_subgraphs():
    model = parse("""(float[N, 1, H, W] x, bool flag) => (float sum, float gated, float chosen)
        <float[2, 1, 1, 2] w = {1, -2, 3, 4}, float bias = {0.5}> {
        product = Conv(x, w)
        sum = Add(product, bias)
        rectified = Relu(sum)
        gated = Mul(rectified, product)
        chosen = If(flag) <then_branch = a() => (float y) { y = Neg(rectified) },
                           else_branch = b() => (float z) { z = Abs(product) }>
    }""")
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    for flag in (True, False):
        assert_agrees(model, {"x": floats(2, 1, 3, 5), "flag": np.array(flag)})


def primitives(model):
    return Counter(type(node.primitive).__name__ for node in read(model).graph.nodes)


SHAPE_ARITHMETIC = {
    "PyTorch's interpolate": """
        shape = Shape<start = 2>(x)
        real = Cast<to = 1>(shape)
        two = Constant<value_float = 2.0>()
        doubled = Mul(real, two)
        floored = Floor(doubled)
        spatial = Cast<to = 7>(floored)
        leading = Shape<end = 2>(x)
        sizes = Concat<axis = 0>(leading, spatial)
        y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, , , sizes)""",
    "PyTorch's expand": """
        shape = Shape(x)
        minus = Constant<value_ints = [-1, -1, -1, -1]>()
        ones = Constant<value_ints = [1, 1, 1, 1]>()
        is_open = Equal(shape, minus)
        target = Where(is_open, ones, shape)
        fill = Constant<value_float = 2.0>()
        spread = Expand(fill, target)
        y = Mul(x, spread)""",
    "padding to whole windows": """
        width = Shape<start = 3>(x)
        seven = Constant<value_ints = [7]>()
        over = Mod(width, seven)
        short = Sub(seven, over)
        missing = Mod(short, seven)
        zeros = Constant<value_ints = [0, 0, 0, 0, 0, 0, 0]>()
        pads = Concat<axis = 0>(zeros, missing)
        padded = Pad(x, pads)
        total = Shape<start = 3>(padded)
        windows = Div(total, seven)
        leading = Shape<end = 3>(x)
        shape = Concat<axis = 0>(leading, windows, seven)
        y = Reshape(padded, shape)""",
    "TensorFlow's 32-bit shapes": """
        wide = Shape(x)
        narrow = Cast<to = 6>(wide)
        zero = Constant<value_ints = [0]>()
        one = Constant<value_ints = [1]>()
        end = Constant<value_ints = [2147483647]>()
        batch = Slice(narrow, zero, one)
        rest = Slice(narrow, one, end)
        count = ReduceProd(rest)
        joined = Concat<axis = 0>(batch, count)
        shape = Cast<to = 7>(joined)
        y = Reshape(x, shape)""",
}


@pytest.mark.parametrize("pattern", SHAPE_ARITHMETIC)
def test_exported_shape_arithmetic_stays_symbolic(pattern):
    model = parse(f"(float[N, 3, H, W] x) => (float[] y) {{ {SHAPE_ARITHMETIC[pattern]} }}")
    assert not {"ReadSizes", "SizeTensor", "Gather", "Host"} & set(primitives(model))
    assert_agrees(model, {"x": floats(2, 3, 5, 4)})


def test_a_shape_from_data_may_hold_zero_and_minus_one_in_any_run():
    model = parse("(float[A, B, C] x, int64[3] shape) => (float[] y) { y = Reshape(x, shape) }")
    read(model)
    session, x = cliffless.InferenceSession(model.SerializeToString()), floats(2, 3, 4)
    for shape, expected in ([0, -1, 2], (2, 6, 2)), ([-1, 0, 8], (1, 3, 8)), ([4, 3, 2], (4, 3, 2)):
        np.testing.assert_array_equal(session.run(None, {"x": x, "shape": np.array(shape)})[0], x.reshape(expected))
    for shape in [-1, -1, 2], [5, 5, 5], [-2, 3, -4], [2**62, 4, 1], [2**61 + 3, 8, 1]:
        with pytest.raises(InputError, match=r"Reshape|64 bits"):
            session.run(None, {"x": x, "shape": np.array(shape)})


def test_slice_bounds_from_data_mean_what_they_mean_in_python():
    model = parse("(int64[N] x, int64[1] a, int64[1] b, int64[1] c) => (int64[] y) { y = Slice(x, a, b, , c) }")
    session, bounds = cliffless.InferenceSession(model.SerializeToString()), [-(2**63), -6, -5, -1, 0, 2, 5, 2**63 - 1]
    for size in (0, 1, 5):
        for start, end, step in ((a, b, c) for a in bounds for b in bounds for c in (1, 2, -1, -3, 2**63 - 1)):
            feeds = {"x": TEN[:size], "a": [start], "b": [end], "c": [step]}
            clamped = max(start, -size) if size else start  # where ONNX differs: a start never lies before the axis
            assert session.run(None, feeds)[0].tolist() == list(range(size))[clamped:end:step]


def test_axes_from_an_input_ask_for_a_variant_that_names_just_that_input():
    model, feeds = single("ReduceSum", floats(2, 3), [1], fed=(0, 1), keepdims=0)
    with pytest.raises(VariantNeededError) as needed:
        read(model)
    assert (needed.value.values, needed.value.shapes) == (("in1",), ())
    assert [port.name for port in (*needed.value.inputs, *needed.value.outputs)] == ["in0", "in1", "out0"]
    assert read(model, fixed_values={"in1": feeds["in1"]}).graph.outputs[0].rank == 1


def test_axes_computed_from_bulk_data_are_refused():
    model = parse(
        "(float[100, 2] x) => (float[] y) { m = ReduceMax<keepdims = 0>(x) a = Cast<to = 7>(m) y = CumSum(x, a) }"
    )
    with pytest.raises(UnsupportedError, match=r"CumSum.*computed from data"):
        read(model)


SQUEEZE_IF_ONE = """
    size = Shape<start = 1>(x)
    one = Constant<value_ints = [1]>()
    is_one = Equal(size, one)
    z = If(is_one) <then_branch = a() => (float[] s) { s = Squeeze(x, one) },
                    else_branch = b() => (float[] t) { t = Identity(x) }>"""


def test_what_follows_branches_of_different_rank_is_read_for_each_side():
    model = parse(f"(float[N, M] x) => (float[] y) {{ {SQUEEZE_IF_ONE} y = Flatten<axis = 0>(z) }}")
    assert primitives(model)["If"] == 1
    for width in (1, 3):
        assert_agrees(model, {"x": floats(2, width)})


def test_a_side_that_cannot_be_typed_fails_only_the_runs_that_take_it():
    model = parse(f"(float[N, M] x) => (float[] y) {{ {SQUEEZE_IF_ONE} y = Transpose<perm = [0]>(z) }}")
    assert_agrees(model, {"x": floats(2, 1)})
    with pytest.raises(InputError, match="Transpose"):
        run(model, {"x": floats(2, 3)})


def test_outputs_whose_rank_depends_on_a_branch_get_a_variant_each():
    session = cliffless.InferenceSession(
        parse(f"(float[N, M] x) => (float[] z) {{ {SQUEEZE_IF_ONE} }}").SerializeToString()
    )
    assert [session.run(None, {"x": floats(2, width)})[0].shape for width in (1, 3)] == [(2,), (2, 3)]


def test_a_loop_fills_a_sequence_that_is_joined_afterwards():
    model = parse("""(float[N, 2] x, int64 count) => (float[] y) {
        empty = SequenceEmpty()
        filled = Loop(count, , empty) <body = step(int64 i, bool go, before) => (bool on, after) {
            on = Identity(go)
            factor = Cast<to = 1>(i)
            item = Mul(x, factor)
            after = SequenceInsert(before, item)
        }>
        y = ConcatFromSequence<axis = 1, new_axis = 1>(filled)
    }""")
    assert_agrees(model, {"x": floats(3, 2), "count": np.array(4)})


def test_unbinding_through_a_sequence_needs_no_host_step():
    model = parse("""(float[N, 3] x) => (float[] y) {
        parts = SplitToSequence<axis = 1, keepdims = 0>(x)
        last = Constant<value_int = -1>()
        y = SequenceAt(parts, last)
    }""")
    assert "Host" not in primitives(model)
    assert_agrees(model, {"x": floats(4, 3)})


def test_local_functions_nest_and_pass_their_attributes_on():
    model = parse("""(float[N] x) => (float[] y, float[] z) { y = local.Outer<slope = 0.25>(x) z = local.Outer(x) }
        <domain: "local", opset_import: ["" : 21, "local" : 1]>
        Outer<slope: float = 0.5>(a) => (b) { c = local.Inner<alpha: float = @slope>(a) b = Add(c, a) }
        <domain: "local", opset_import: ["" : 21]>
        Inner<alpha>(a, unused) => (b) { b = LeakyRelu<alpha: float = @alpha>(a) }""")
    assert [result.tolist() for result in run(model, {"x": f32([-4, 1])})] == [[-5, 2], [-6, 2]]


@pytest.mark.parametrize("operator", ["Gather", "GatherElements", "GatherND", "ScatterND"])
def test_an_index_out_of_range_on_any_one_axis_is_an_error(operator):
    indices = np.array([[0, 3]])  # as a flat offset it would be within the data
    updates = [floats(1)] if operator == "ScatterND" else []
    attributes = {} if "ND" in operator else {"axis": 1}
    with pytest.raises(InputError, match="out of range"):
        run(*single(operator, whole(0, 9, 4, 3).astype(np.float32), indices, *updates, fed=(0, 1), **attributes))


def test_squeezing_without_axes_serves_any_batch_from_one_graph():
    model = parse("(float[N, 3, 1] x) => (float[] y) { z = Squeeze(x) r = Softmax<axis = 0>(z) y = Flatten(r) }")
    assert primitives(model)["If"] == 1
    for batch in (1, 2):
        assert_agrees(model, {"x": floats(batch, 3, 1)})


def test_a_loop_body_may_declare_its_counter_as_a_vector():
    model = parse("""(int64 count) => (int64[] y) { y = Loop(count, ) <
        body = step(int64[1] i, bool go) => (go, int64[2] pair) { pair = Concat<axis = 0>(i, i) }>
    }""")
    assert run(model, {"count": np.array(2)})[0].tolist() == [[0, 0], [1, 1]]


@pytest.mark.parametrize(("operator", "weights"), [("MaxPool", []), ("Conv", [floats(16, 1, 3, 3)])])
def test_huge_padding_does_not_hold_up_the_compile(operator, weights):
    attributes = {"group": 16} if weights else {"kernel_shape": [3, 3]}
    model, feeds = single(operator, floats(1, 16, 6, 6), *weights, pads=[1, 1, 2**40, 1], **attributes)
    with pytest.raises(InputError, match="memory"):
        run(model, feeds)
