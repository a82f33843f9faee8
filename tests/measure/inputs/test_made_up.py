import numpy as np
import onnx
import pytest

from cliffless.measure.engines.engine import parse_engine
from cliffless.measure.engines.subject import Subject
from cliffless.measure.inputs.feeds import make_feeds
from cliffless.measure.inputs.formats import read_inputs
from cliffless.measure.inputs.specs import InputSpec
from tests.formats.onnx.support import parse
from tests.measure.inputs.test_axes import decoder


def feed_of(specs, *axes):
    return make_feeds(specs, axes=axes)[0]


def test_masks_are_ones_and_positions_count_up_from_the_past():
    feed = feed_of([*decoder("total"), InputSpec("use_cache_branch", "bool", (1,))], "batch=2", "new=3", "past=10")
    assert feed["attention_mask"].all() and feed["use_cache_branch"].all()
    assert feed["position_ids"].tolist() == [[10, 11, 12]] * 2


@pytest.mark.parametrize(
    ("name", "dtype", "shape", "value"),
    [
        ("serving_default_inputMask:0", "float32", (1, 2), 1),
        ("src_key_padding_mask", "bool", (1, 2), 0),
        ("token_type_ids", "int64", (1, 9), 0),
        ("input_lengths", "int64", (1,), 17),
        ("phonemes", "int32", (), 17),
        ("sr", "int64", (), 16000),
    ],
)
def test_an_input_gets_what_its_name_calls_for(name, dtype, shape, value):
    specs = [InputSpec("input", "int64", ("batch", "phonemes")), InputSpec(name, dtype, shape)]
    array = feed_of(specs, "phonemes=17")[name]
    assert (array.dtype, array.shape) == (dtype, shape) and (array == value).all()


def test_the_lengths_of_group_query_attention_agree_with_its_cache():
    lengths = [InputSpec(name, "int32", (1,)) for name in ("seqlens_k", "total_sequence_length")]
    feed = feed_of([*decoder("total"), *lengths], "new=3", "past=10")
    assert (feed["seqlens_k"][0], feed["total_sequence_length"][0]) == (12, 13)


@pytest.mark.parametrize(
    ("spec", "shape"),
    [
        (InputSpec("input_values", "float32", ("batch", "sequence")), (1, 16000)),
        (InputSpec("pixel_values", "float32", ("batch", "num_channels", "height", "width")), (1, 3, 224, 224)),
        (InputSpec("past_key_values.0.encoder.key", "float32", (None, 8, None, 4)), (1, 8, 64, 4)),
    ],
)
def test_only_an_image_gets_the_sizes_of_one(spec, shape):
    assert feed_of([spec])[spec.name].shape == shape


LOOK_UPS = """(int64[1,n] tokens, int64[1,n] speaker, int64[1,n] position_ids) => (a, b, c)
<float[5,1] words = {1,2,3,4,5}, float[3,1] voices = {1,2,3}> {
    flat = Flatten(tokens)
    a = Gather(words, flat)
    b = Gather <axis = 1> (voices, speaker)
    c = Gather(voices, position_ids)
}"""


def test_indexes_cover_their_tables_and_stay_inside(tmp_path):
    onnx.save(parse(LOOK_UPS), tmp_path / "m.onnx")
    feed = feed_of(read_inputs(tmp_path / "m.onnx"))
    assert [np.unique(array).tolist() for array in feed.values()] == [[0, 1, 2, 3, 4], [0], [0, 1, 2]]


def test_two_models_with_the_same_inputs_get_the_same_tokens(tmp_path):
    onnx.save(parse(LOOK_UPS), tmp_path / "old.onnx")
    onnx.save(parse(LOOK_UPS.replace("Flatten", "Abs")), tmp_path / "new.onnx")
    old = Subject(parse_engine("cliffless"), str(tmp_path / "old.onnx"))
    new = Subject(parse_engine("cliffless"), str(tmp_path / "new.onnx"), other_side=old)
    np.testing.assert_array_equal(old.settle_feeds()[0]["tokens"], new.settle_feeds()[0]["tokens"])
