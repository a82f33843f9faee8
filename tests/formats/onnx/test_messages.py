import numpy as np
import onnx
import pytest

from cliffless.formats.onnx import messages
from cliffless.formats.onnx.tensors import TensorReader
from tests.session import support


def test_an_ordinary_model_compiles_without_onnx_which_still_works_afterwards(tmp_path):
    (tmp_path / "plain.onnx").write_bytes(support.network())
    script = """
        cliffless.InferenceSession(sys.argv[1])
        print(*(name for name in sys.modules if name.startswith(("onnx", "ml_dtypes"))), end="")
        import onnx
        onnx.checker.check_model(model := onnx.load(sys.argv[1]))
        print(type(model) is onnx.ModelProto, isinstance(model.graph, onnx.GraphProto))
    """
    assert support.run_python(script, tmp_path / "plain.onnx", CLIFFLESS_NO_CACHE="1") == "True True"


def test_the_descriptor_that_is_read_is_the_one_that_onnx_has():
    assert messages._stored_descriptor() == messages._imported_descriptor()


@pytest.mark.parametrize(
    "name",
    ["bool", "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"],
)
def test_listed_elements_are_read_over_their_whole_range(name):
    dtype = np.dtype(name)
    limits = None if name == "bool" else np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    expected = np.array([[limits.min, 1, limits.max] if limits else [0, 1, 1]], dtype)
    tensor = onnx.helper.make_tensor("t", onnx.helper.np_dtype_to_tensor_dtype(dtype), expected.shape, expected)
    array, kind = TensorReader(None).read(messages.TensorProto.FromString(tensor.SerializeToString()))
    np.testing.assert_array_equal(array, expected.astype(kind.storage), strict=True)
