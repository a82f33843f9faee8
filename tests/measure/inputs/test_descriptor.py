import numpy as np
import onnxruntime
import pytest

from cliffless.errors import InputError
from cliffless.measure.inputs import formats
from cliffless.measure.inputs.descriptor import build, parse
from cliffless.measure.inputs.models import resolve_model

FULL = "mb1_ic1280oc1001_ih1oh1kh1sh1dh0ph0_iw1ow1kw1sw1dw0pw0"


@pytest.mark.parametrize(
    ("text", "full"),
    [
        (FULL, FULL),
        ("ic3oc8ih9kh3", "mb2_ic3oc8_ih9oh7kh3sh1dh0ph0_iw9ow7kw3sw1dw0pw0"),
        ('ic3ih224oc64oh112kh7sh2n"resnet:conv1"', "mb2_ic3oc64_ih224oh112kh7sh2dh0ph2_iw224ow112kw7sw2dw0pw2"),
        ("g4mb1ic4oc8_ih10kh3dh1ph2_iw6kw1", "g4mb1_ic4oc8_ih10oh10kh3sh1dh1ph2_iw6ow6kw1sw1dw0pw0"),
        ("ic2oc2iw8kw3", "mb2_ic2oc2_iw8ow6kw3sw1dw0pw0"),
    ],
)
def test_what_a_descriptor_leaves_out_is_deduced(text, full):
    assert str(parse(text)) == full


@pytest.mark.parametrize(
    "text",
    ["ic3oc8ih8oh4kh3sh2ph0", "g2ic4oc6ih9kh3dh1ph1_iw7kw2sw3", "ic1oc1ih10oh4kh3", "ic2oc2id4kd3", "ic2oc2iw8kw3"],
)
def test_the_model_has_the_output_size_that_the_descriptor_states(text):
    layer = parse(text)
    session = onnxruntime.InferenceSession(build(layer).SerializeToString())
    [y] = session.run(None, {"input": np.ones(session.get_inputs()[0].shape, np.float32)})
    assert y.shape == (2, layer.filters, *(axis.output for axis in layer.axes))


def test_a_convolution_gives_its_descriptor_back():
    text = "g2mb1_ic4oc6_ih9oh4kh3sh2dh1ph1_iw8ow4kw3sw2dw0pw0"
    source = formats.read_graph(resolve_model(f"conv:{text}"))
    assert source.descriptor("conv", {"input": np.zeros((1, 4, 9, 8))}) == text


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "ic and oc"),
        ("ic3oc8", "input size"),
        ("ic3oc8ih4kh7", "does not fit"),
        ("g2ic3oc8ih4", "multiples of g"),
        ("ic3oc8ih4sh0", "at least 1"),
        ("ic3oc8ih4ih5", "twice"),
        ("ic3oc8ih4xy2", "cannot read"),
        ("ic3oc8ih4oh4ph-7", "misses the input"),
        ("ic3oc8ih4oh4ph9", "misses the input"),
        ("ic3oc8id4iw4", "ih is needed"),
        ("ic3oc8ih" + "9" * 20, "9 digits"),
        ("ic99999oc99999ih9kh3", "would not fit"),
    ],
)
def test_a_wrong_descriptor_says_why(text, reason):
    with pytest.raises(InputError, match=reason):
        parse(text)
