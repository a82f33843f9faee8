"""Operators that have a quick form for some of their cases: that it is taken, and that each form is right."""

import numpy as np
import pytest

from cliffless.errors import InputError
from cliffless.graph import primitives as p
from tests.formats.onnx.support import assert_agrees, assert_close, floats, parse, read, run, single, whole

APPENDING = """(float[n, 3, w] x, int64 trips) => (float[] y, int64 length, float[] last) {{
    zero = Constant <value = int64 {{0}}> ()
    end = Constant <value = int64 {{-1}}> ()
    go = Constant <value = bool {{1}}> ()
    first = Gather (x, zero)
    start = {start}
    all, scanned = Loop (trips, go, start) <body = body
    (int64 i, bool c, seq(float[]) s) => (bool d, seq(float[]) t, int64 j) {{
        d = Identity (c)
        j = Identity (i)
        row = Gather (x, i)
        {item}
        t = SequenceInsert (s, item)
    }}>
    y = ConcatFromSequence <axis = {axis}, new_axis = {new_axis}> (all)
    length = SequenceLength (all)
    last = SequenceAt (all, end)
}}"""
GROWING = """a = Constant <value = int64[1] {0}> ()
        e = Unsqueeze (i, a)
        item = Slice (row, a, e)"""
READING = """k = SequenceLength (s)
        f = Cast <to = 1> (k)
        item = Mul (row, f)"""


def host_steps(graph):
    inner = [node.primitive.body for node in graph.nodes if isinstance(node.primitive, p.Loop)]
    return [node for each in (graph, *inner) for node in each.nodes if isinstance(node.primitive, p.Host)]


@pytest.mark.parametrize("start", ["SequenceEmpty ()", "SequenceConstruct (first)"])
@pytest.mark.parametrize(("axis", "new_axis"), [(0, 1), (-1, 1), (0, 0), (-1, 0)])
def test_a_loop_that_only_appends_needs_no_host_step(start, axis, new_axis):
    model = parse(APPENDING.format(start=start, item="item = Tanh (row)", axis=axis, new_axis=new_axis))
    assert not host_steps(read(model).graph)
    assert_agrees(model, {"x": floats(5, 3, 2), "trips": np.array(4)})


@pytest.mark.parametrize("item", [GROWING, READING], ids=["ragged", "read"])
def test_a_ragged_sequence_or_one_that_the_body_reads_stays_a_sequence(item):
    model = parse(APPENDING.format(start="SequenceEmpty ()", item=item, axis=0, new_axis=0))
    assert host_steps(read(model).graph)
    assert_agrees(model, {"x": floats(5, 3, 2), "trips": np.array(4)})


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_only_the_border_of_a_pad_is_gathered_however_wide_it_is(mode):
    x = floats(2, 3, 4)
    model, feeds = single("Pad", x, [0, 7, 1, 0, 0, 9], mode=mode)
    gathers = [node for node in read(model).graph.nodes if isinstance(node.primitive, p.Gather)]
    assert [node.inputs[1].count for node in gathers] == [1, 9, 7]
    np.testing.assert_array_equal(run(model, feeds)[0], np.pad(x, [(0, 0), (7, 0), (1, 9)], mode))


def test_coordinates_are_checked_without_counting_along_free_axes():
    model, feeds = single("GatherND", floats(4, 5, 3), np.array([[-1, 2], [0, -2]]))
    assert not any(isinstance(node.primitive, p.Iota) for node in read(model).graph.nodes)
    assert_agrees(model, feeds)
    with pytest.raises(InputError, match="index 2 is out of range for an axis of 2"):
        run(model, {"in0": floats(4, 2, 3)})


@pytest.mark.parametrize(("scale", "axes"), [(0.5, [2, 3]), (1.5, [3, 2])])
def test_the_rows_of_an_image_are_blended_while_it_is_largest(scale, axes):
    model, feeds = single("Resize", floats(1, 2, 8, 8), None, np.float32([1, 1, scale, scale]), mode="linear")
    assert [node.primitive.axis for node in read(model).graph.nodes if isinstance(node.primitive, p.Resample)] == axes
    assert_agrees(model, feeds)


def test_indices_may_be_smaller_than_the_data_along_other_axes():
    for axis in range(4):
        assert_agrees(*single("GatherElements", floats(3, 4, 5, 6), whole(-3, 3, 2, 3, 4, 5), fed=(0, 1), axis=axis))


def test_a_write_past_the_end_of_a_cache_fails():
    model, feeds = single("TensorScatter", floats(2, 2, 4, 3), floats(2, 2, 2, 3), [0, 3], fed=(0, 1, 2), opset=24)
    with pytest.raises(InputError, match="write_indices is out of range in row 1"):
        run(model, feeds)


def test_folding_columns_keeps_an_infinity_to_its_own_pixel():
    x = floats(2, 12, 20)
    x[1, 5, 7] = np.inf
    assert_agrees(*single("Col2Im", x, [7, 5], [3, 2], pads=[1, 0, 1, 2], strides=[2, 1], dilations=[1, 2]))


@pytest.mark.parametrize(("channels", "side", "is_scattered"), [(1, 3, False), (8, 3, True), (1, 9, True)])
@pytest.mark.parametrize(("strides", "dilations"), [([1, 1], [1, 1]), ([4, 2], [1, 3]), ([2, 3], [2, 1])])
def test_columns_of_few_planes_are_folded_without_a_scatter(channels, side, is_scattered, strides, dilations):
    block = [2, side]
    image = [9, 30]
    spans = (np.array(block) - 1) * dilations + 1
    positions = (np.add(image, [1, 5]) - spans) // strides + 1
    x = floats(1, channels * 2 * side, positions.prod())
    model, feeds = single("Col2Im", x, image, block, pads=[1, 2, 0, 3], strides=strides, dilations=dilations)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = x.shape[1]
    assert any(isinstance(node.primitive, p.Scatter) for node in read(model).graph.nodes) == is_scattered
    assert_agrees(model, feeds)


def test_an_einstein_sum_of_dot_products_is_no_matrix_product():
    model, feeds = single("Einsum", floats(2, 5, 3, 4), floats(1, 4, 5, 3), fed=(0, 1), equation="bijk,bkij->ib")
    assert not any(isinstance(node.primitive, p.MatMul) for node in read(model).graph.nodes)
    assert_agrees(model, feeds)


def test_the_first_and_last_bins_of_a_real_signal_are_exactly_real():
    model, feeds = single("STFT", floats(1, 200), np.array(5), floats(20))
    assert not run(model, feeds)[0][:, :, [0, -1], 1].any()


def test_a_running_sum_of_a_mask_counts_in_int64():
    mask = floats(3, 9) > 0
    np.testing.assert_array_equal(run(*single("CumSum", mask, np.array(1)))[0], np.cumsum(mask, 1), strict=True)


@pytest.mark.parametrize("shape", [(0,), (700,), (2, 0), (3, 1, 41)])
def test_non_zero_is_compiled(shape):
    x = np.float32([0, -0.0, 2, np.nan])[whole(0, 4, *shape)]
    model, feeds = single("NonZero", x)
    assert not host_steps(read(model).graph)
    assert_agrees(model, feeds)


@pytest.mark.parametrize(("length", "parts", "inverse"), [(400, 1, 0), (250, 1, 0), (1001, 2, 1), (4096, 2, 0)])
def test_a_long_transform_is_two_short_products(length, parts, inverse):
    x, onesided = floats(2, 3, length, parts), parts == 1
    model, feeds = single("DFT", x, np.array(length), inverse=inverse, onesided=int(onesided))
    model.graph.input[0].type.tensor_type.shape.dim[3].dim_value = parts
    assert sum(isinstance(node.primitive, p.MatMul) for node in read(model).graph.nodes) == 2
    signal = x.astype(float) @ np.array([1, 1j][:parts])
    spectrum = np.fft.rfft(signal.real) if onesided else (np.fft.ifft if inverse else np.fft.fft)(signal)
    (result,) = run(model, feeds)
    assert_close([result], [np.stack([spectrum.real, spectrum.imag], -1).astype(np.float32)], 1e-6)
    assert not onesided or not result[..., [0, -1], 1].any()


def test_max_roi_pool_takes_regions_that_leave_the_image_or_are_reversed():
    regions = np.float32(np.concatenate([whole(0, 2, 60, 1), whole(0, 200, 60, 4) / 5 - 8], 1))
    regions[:, 1:] += np.float32(0.01)  # ONNX leaves open how a tie rounds
    model, feeds = single(
        "MaxRoiPool", floats(2, 3, 11, 13), regions, fed=(0, 1), pooled_shape=[3, 7], spatial_scale=0.5
    )
    assert_agrees(model, feeds)


@pytest.mark.parametrize("fed", [(0,), (0, 1)])
def test_an_early_resize_rounds_up_when_it_shrinks_even_by_a_scale_from_data(fed):
    assert_agrees(*single("Resize", floats(1, 2, 9, 7), np.float32([1, 2, 0.6, 1.5]), fed=fed, opset=10))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
def test_a_max_pools_index_is_that_of_the_first_of_equal_elements(dtype):
    x = whole(-3, 1, 2, 3, 9, 21).astype(dtype)
    x[0] = np.where(x[0] == -1, -0.0, x[0])
    model, feeds = single("MaxPool", x, outputs=2, kernel_shape=[3, 2], pads=[1, 1, 1, 0], strides=[2, 1])
    gathers = any(isinstance(node.primitive, p.Gather) for node in read(model).graph.nodes)
    assert gathers == (dtype == np.float64)
    assert_agrees(model, feeds)


@pytest.mark.parametrize("largest", [0, 1])
def test_the_top_one_is_a_search(largest):
    model, feeds = single("TopK", whole(0, 5, 3, 40, 7).astype(np.float32), [1], outputs=2, axis=1, largest=largest)
    assert not any(isinstance(node.primitive, p.Rank) for node in read(model).graph.nodes)
    assert_agrees(model, feeds)
