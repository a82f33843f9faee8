import gc

import numpy as np
import pytest

import cliffless
from cliffless import OrtValue
from cliffless.runtime.cuda import dlpack
from tests.cuda.models import AFFINE, on_gpu
from tests.formats.onnx.support import assert_close, floats

X = floats(3, 4)
COPIES = ("cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuMemcpyDtoDAsync_v2")


def bound(session, x, **outputs):
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    for name, value in outputs.items():
        binding.bind_output(name, value) if isinstance(value, str) else binding.bind_ortvalue_output(name, value)
    return binding


def test_a_value_on_the_gpu(gpu):
    value = OrtValue.ortvalue_from_numpy(X, "cuda", 0)
    assert (value.device_name(), value.shape(), value.data_type()) == ("cuda", [3, 4], "tensor(float)")
    assert (value.is_tensor(), value.tensor_size_in_bytes()) == (True, 48)
    value.update_inplace(X + 1)
    assert_close([value.numpy(), np.asarray(value)], [X + 1] * 2, 0)
    assert_close(on_gpu(AFFINE).run(["y"], {"x": value}), [2 * (X + 1)], 0)


def test_bound_memory_is_used_where_it_lies(stand_in):
    driver = stand_in()
    session = on_gpu(AFFINE)
    y = OrtValue.ortvalue_from_shape_and_type([3, 4], np.float32, "cuda")
    binding = bound(session, OrtValue.ortvalue_from_numpy(X, "cuda"), y=y, z="cuda")
    binding.synchronize_inputs()
    driver.calls.clear()
    session.run_with_iobinding(binding)
    assert not any(driver.calls[name] for name in COPIES)
    first = binding.get_outputs()
    assert first[0] is y and first[1].device_name() == "cuda"
    binding.bind_cpu_input("x", -X)
    session.run_with_iobinding(binding)
    assert_close([*binding.copy_outputs_to_cpu(), first[1].numpy()], [-2 * X, 1 - X, X + 1], 0)


def test_pointers_may_be_misaligned_and_an_output_may_lie_on_the_input(gpu):
    session = on_gpu(AFFINE)
    for start in 0, 1:
        whole = OrtValue.ortvalue_from_numpy(np.concatenate([np.zeros(start, np.float32), X.ravel()]), "cuda")
        place = ("cuda", 0, np.float32, [3, 4], whole.data_ptr() + 4 * start)
        binding = session.io_binding()
        binding.bind_input("x", *place)
        binding.bind_output("y", *place)
        binding.bind_output("z")
        session.run_with_iobinding(binding)
        assert_close(binding.copy_outputs_to_cpu(), [2 * X, X + 1], 0)


def test_a_session_on_another_device_copies(stand_in):
    stand_in(capabilities=(90, 90))
    for session in cliffless.InferenceSession(AFFINE), on_gpu(AFFINE, {"device_id": 1}):
        y = OrtValue.ortvalue_from_shape_and_type([3, 4], np.float32, "cuda")
        binding = bound(session, OrtValue.ortvalue_from_numpy(X, "cuda"), y=y, z="cuda")
        session.run_with_iobinding(binding)
        assert [value.__dlpack_device__() for value in binding.get_outputs()] == [(dlpack.CUDA, 0)] * 2
        assert_close(binding.copy_outputs_to_cpu(), [2 * X, X + 1], 0)


def test_wrong_bindings_are_named(gpu):
    session = on_gpu(AFFINE)
    x, short, y = (OrtValue.ortvalue_from_numpy(array, "cuda") for array in (X, X[:2], X))
    with pytest.raises(cliffless.InputError, match="are not memory of GPU 0"):
        session.io_binding().bind_input("x", "cuda", 0, np.float32, [3, 4], X.ctypes.data)
    with pytest.raises(cliffless.InputError, match=r"'y' is float32 of shape \[3, 4\], but is bound to.*\[2, 4\]"):
        session.run_with_iobinding(bound(session, x, y=short))
    with pytest.raises(cliffless.InputError, match="overlapping memory"):
        session.run_with_iobinding(bound(session, x, y=y, z=y))
    for array, message in (X.astype(float), "must be float32"), (X.T, "must have 4 along axis 1"):
        with pytest.raises(cliffless.InputError, match=message):
            session.run(None, {"x": OrtValue.ortvalue_from_numpy(array, "cuda")})
    with pytest.raises(cliffless.InputError, match="only numbers"):
        OrtValue.ortvalue_from_numpy(np.array(["text"]), "cuda")


def test_dlpack_shares_memory_for_as_long_as_either_side_holds_it(stand_in):
    driver = stand_in(capabilities=(90, 90))
    value = OrtValue.ortvalue_from_numpy(X, "cuda", 1)
    for keywords in {}, {"stream": 7, "max_version": (1, 0)}:
        capsule = value.__dlpack__(**keywords)
        assert list(dlpack.device_in(capsule)) == [dlpack.CUDA, 1]
    shared = OrtValue.from_dlpack(value)
    assert (shared.data_ptr(), shared.device_name()) == (value.data_ptr(), "cuda")
    del value, capsule
    gc.collect()
    assert_close([shared.numpy()], [X], 0)
    del shared
    assert driver.used_bytes == 0


def test_dlpack_on_the_cpu():
    assert OrtValue.from_dlpack(X).data_ptr() == X.ctypes.data
    with pytest.raises(cliffless.InputError, match="contiguous"):
        OrtValue.from_dlpack(X.T)


def test_pytorch_exchanges_tensors_with_no_copy(gpu):
    torch = pytest.importorskip("torch", reason="needs PyTorch on a real GPU")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch on a real GPU")
    session = on_gpu(AFFINE)
    binding = bound(session, OrtValue.from_dlpack(torch.from_numpy(X).cuda()), y="cuda")
    session.run_with_iobinding(binding)
    (y,) = binding.get_outputs()
    assert torch.from_dlpack(y).data_ptr() == y.data_ptr()
    assert_close([torch.from_dlpack(y).cpu().numpy()], [2 * X], 0)
