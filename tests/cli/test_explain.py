import re

import numpy as np

from tests.cli.commands import command, saved
from tests.session import support


def test_each_step_has_its_nodes_kernel_reason_and_symbolic_shape(tmp_path):
    printed = command("explain", saved(tmp_path, support.network()), "--shape", "1,3,64,64", "--shape", "1,3,640,640")
    assert re.search(r"nodes +conv0 \(Conv\), relu1 \(Relu\)\n", printed)
    assert re.search(r"\d +direct_\w+\n(.*nodes.*\n)? +shape +float32\[.*x\[2\].*\n +why +\w", printed)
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


FED_PRODUCT = support.model("(float[M, K] a, float[K, N] b) => (float[M, N] y) { y = MatMul(a, b) }")


def test_each_alternative_has_its_condition_and_the_shapes_that_take_it(tmp_path):
    sizes = ["--axis", "M=1", "--axis", "M=900", "--axis", "K=800", "--axis", "N=700"]
    printed = command("explain", saved(tmp_path, FED_PRODUCT), "--target", "x86-64-v3", *sizes)
    assert re.search(r"when +streaming is estimated cheapest .*\[TAKEN at 1x800, 800x700\]\n +\d+ +streaming", printed)
    assert re.search(r"when +\w+ is estimated cheapest \(for usual sizes\) +\[TAKEN at 900x800, 800x700\]", printed)
    assert re.search(r"when +dots is estimated cheapest .*\[not taken\]", printed)
    assert "1 of them run at 1x800, 800x700, all on the fast path" in printed


def test_a_compiled_file_lists_alternatives_without_saying_which_is_taken(tmp_path):
    command("compile", saved(tmp_path, FED_PRODUCT), "-o", tmp_path / "m.cliff")
    printed = command("explain", tmp_path / "m.cliff")
    assert "when   streaming is estimated cheapest" in printed
    assert not re.search(r"\[(not )?taken", printed, re.IGNORECASE)


def test_repeated_layers_and_ports_are_listed_once_unless_all_are_asked_for(tmp_path):
    layers = " ".join(f"y{number + 1} = MatMul(y{number}, w)" for number in range(20))
    outputs = ", ".join(f"float[N, 16] y{number + 1}" for number in range(20))
    file = saved(tmp_path, support.model(f"(float[N, 16] y0) => ({outputs}) {{ {layers} }}", w=support.noise(16, 16)))
    folded = command("explain", file)
    assert "output  y{1..20}  tensor(float)  N x 16" in folded
    assert re.search(r"nodes +matmul\{0..19\} \(MatMul\)\n +occurs 20 times, at steps 0, ", folded)
    whole = command("explain", file, "--all")
    assert all(f"matmul{number} (MatMul)" in whole for number in range(20))


def test_a_call_to_the_c_library_is_off_the_fast_path_even_in_an_epilogue(tmp_path):
    text = "(double[4, 8] x) => (double[4, 8] y) { product = MatMul(x, w) y = Cosh(product) }"
    printed = command("explain", saved(tmp_path, support.model(text, w=np.ones((8, 8)))))
    assert re.search(r"\[SLOW PATH\](.|\n)*it calls the C library's", printed)
    assert "all on the fast path" not in printed
