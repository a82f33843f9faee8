import re

import numpy as np

from tests.cli.commands import command, saved
from tests.session import support


def test_each_step_has_its_nodes_kernel_reason_and_symbolic_shape(tmp_path):
    printed = command("explain", saved(tmp_path, support.network()), "--shape", "1,3,64,64", "--shape", "1,3,640,640")
    assert re.search(
        r"0  \w+\n +nodes +conv0 \(Conv\), relu1 \(Relu\)\n +shape +float32\[.*x\[2\].*\n +why +\w", printed
    )
    assert "all on the fast path" in printed
    assert re.search(r"arena .* at 1x3x64x64 .*\narena [\d.]+ MiB at 1x3x640x640", printed)


def test_a_host_step_is_marked(tmp_path):
    printed = command("explain", saved(tmp_path, support.HOST_STEP))
    assert "[HOST STEP]" in printed
    assert "off the fast path" in printed


def test_a_model_with_variants_says_so_and_shows_one_when_it_is_given(tmp_path):
    file = saved(tmp_path, support.AXES_FROM_INPUT)
    assert re.search("once for each variant.*axes(.|\n)*--input axes=FILE", command("explain", file))
    np.save(tmp_path / "axes.npy", [1])
    assert "(ReduceSum)" in command("explain", file, "--input", f"axes={tmp_path}/axes.npy")


def test_a_compiled_file_is_explained_on_any_cpu(tmp_path):
    command(
        "compile", saved(tmp_path, support.RELU), "--target", "aarch64-linux:cortex-a76", "-o", tmp_path / "m.cliff"
    )
    assert "aarch64-linux +dotprod" in command("explain", tmp_path / "m.cliff")
