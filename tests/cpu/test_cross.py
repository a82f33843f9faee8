"""Code for CPUs that this machine may not be. Emulation proves results, and says nothing of speed."""

import re
from collections import defaultdict
from unittest import mock

import numpy as np
import PIL.Image
import pytest

from cliffless import InferenceSession, zoo
from cliffless.runtime.program import Image
from tests.cli.commands import command, saved
from tests.cpu.assembly import inner_loops, spills
from tests.cpu.libraries import build_example, call_example, run_example
from tests.session.support import RELU, assert_close, model, noise, reference, require_programs

ARM_COMPILER = "aarch64-linux-gnu-gcc"


def emulator(cpu):
    require_programs(ARM_COMPILER, "qemu-aarch64")
    return "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", cpu


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("mobilenetv2", [noise(1, 3, 224, 224)]),
        ("yolov7-face", [(128 + 40 * noise(1, 3, *size)).astype(np.uint8) for size in ((32, 64), (96, 32))]),
    ],
)
def test_a_float_network_runs_on_arm_on_two_threads(tmp_path, name, inputs):
    launcher = emulator("cortex-a53")
    program = build_example(tmp_path, zoo.path(name), "aarch64-linux", ARM_COMPILER)
    for x in inputs:
        expected = reference(zoo.path(name), {"input": x})
        assert_close(run_example(program, x, [array.dtype for array in expected], *launcher), expected)


def test_an_int8_network_gives_on_arm_what_it_gives_here(shared, tmp_path):
    launcher, source = emulator("cortex-a76"), shared / "models/mobilenet_v2_uint8.tflite"
    x = np.asarray(PIL.Image.open(shared / "models/chelsea.png").convert("RGB").resize((224, 224)))[None]
    session = InferenceSession(source)
    (expected,) = session.run(None, {session.get_inputs()[0].name: x})
    program = build_example(tmp_path, source, "aarch64-linux:cortex-a76", ARM_COMPILER)
    assert np.array_equal(run_example(program, x, [np.uint8], *launcher), [expected])
    assert "cat" in (shared / "models/imagenet_labels.txt").read_text().splitlines()[expected.argmax()]


def test_winograd_on_bytes_and_float16_give_on_arm_what_they_give_here(tmp_path):
    launcher, random = emulator("cortex-a53"), np.random.default_rng(0)
    layer = model(
        """(uint8[1, 33, H, W] x) => (int32[1, 40, H, W] sums, float16[1, 40, H, W] halves) <uint8 zero = {90}> {
            sums = ConvInteger <pads = [1, 1, 1, 1]> (x, w, zero)
            wide = Cast <to = 1> (sums)
            halves = Cast <to = 10> (wide)
        }""",
        w=random.integers(-127, 128, (40, 33, 3, 3), np.int8),
    )
    source, x = saved(tmp_path, layer), random.integers(0, 256, (1, 33, 9, 14), np.uint8)
    assert "winograd" in command("compile", source, "--emit", "asm", "--target", "aarch64-linux")
    program = build_example(tmp_path, source, "aarch64-linux", ARM_COMPILER)
    results = run_example(program, x, [np.int32, np.float16], *launcher)
    for result, expected in zip(results, InferenceSession(source).run(None, {"x": x}), strict=True):
        np.testing.assert_array_equal(result, expected)


def test_an_older_arm_cpu_refuses_a_library_for_a_newer_one(tmp_path):
    launcher = emulator("cortex-a53")
    program = build_example(tmp_path, saved(tmp_path, RELU), "aarch64-linux:cortex-a76", ARM_COMPILER)
    assert b"this CPU lacks asimddp" in call_example(program, noise(1, 3), *launcher).stderr


def product_loops(source, target):
    """The inner loops of the kernels that are built on the matrix tile."""
    unlinked = Image(b"", defaultdict(lambda: [0, 0]), {})  # or LLVM would compile each kernel twice
    with (
        mock.patch("cliffless.cpu.backend.build_image", return_value=unlinked),
        mock.patch("cliffless.codegen.objects.ObjectFiles.start"),
    ):
        loops = list(inner_loops(command("compile", source, "--emit", "asm", "--target", target)))
    # A Winograd transform works on 36 to 81 vectors at once, which no CPU has the registers for.
    loops = [(name, loop) for name, loop in loops if not re.match(r"winograd(_input|\d)", name)]
    assert [(name, spills(loop)) for name, loop in loops if spills(loop)] == []
    products = ("\n".join(loop) for name, loop in loops if re.match("pointwise|direct|matmul|winograd_prod|tile", name))
    # After a shared tile, the epilogue has a loop of its own. That of a sigmoid has multiply-adds too, and a division.
    return [loop for loop in products if not re.search(r"\b(fdiv|vdivps)\b", loop)]


@pytest.mark.parametrize("name", ["mobilenetv2", "yolov7-face"])
@pytest.mark.parametrize(
    ("target", "instruction"),
    [("aarch64-linux", r"fmla\s.*\.4s, v\d+\.s\[\d\]"), ("x86-64-v4", r"vfmadd\d+ps\s.*%zmm")],
    ids=["neon", "avx512"],
)
def test_float_loops_use_full_vectors_and_spill_none(name, target, instruction):
    loops = product_loops(zoo.path(name), target)
    assert len(loops) > 10
    assert all(re.search(instruction, loop) for loop in loops)


def test_int8_loops_on_arm_use_dot_products_by_element_and_spill_no_vector(shared):
    loops = product_loops(shared / "models/mobilenet_v2_uint8.tflite", "aarch64-linux:cortex-a76")
    loops = [loop for loop in loops if loop.count("sdot") > 20]  # a shared tile takes its last few words one by one
    assert len(loops) > 5
    assert all(re.search(r"[su]dot\s.*\.4b\[\d\]", loop) for loop in loops)


@pytest.mark.parametrize(
    ("body", "count"),
    [
        (["fmla v0.4s", "str q1, [sp, #16]", "b.ne .LBB0_2"], 1),
        (["ldp q1, q2, [sp]", "sdot v0.4s", "ldr q1, [sp]", "cbnz x1, .LBB0_2"], 1),
        (["vmovups 64(%rsp), %zmm2", "vfmadd231ps", "vmovups %zmm2, 64(%rsp)", "jl .LBB0_2"], 2),
        (["movq 8(%rsp), %rax", "vfmadd231ps", "vmovups %zmm2, (%rax)", "jl .LBB0_2"], 0),
    ],
)
def test_the_search_for_spills_finds_them(body, count):
    ((name, loop),) = inner_loops("\n\t".join(["f:\n.LBB0_1:\n.LBB0_2:", *body, "jmp .LBB0_1"]))
    assert (name, len(spills(loop))) == ("f", count)


@pytest.mark.parametrize("cpu", ["cortex-a53", "cortex-a76"])
def test_stored_weights_give_on_arm_what_they_give_here(tmp_path, cpu):
    launcher = emulator(cpu)
    random = np.random.default_rng(0)
    layers = model(
        """(float[N, 70] x) => (float[N, 40] q4, float[N, 40] q8, float[N, 40] levels, float[N, 64] halves) {
            q4 = com.microsoft.MatMulNBits <K = 70, N = 40, bits = 4, block_size = 32, accuracy_level = 4> (x, a, s)
            q8 = com.microsoft.MatMulNBits <K = 70, N = 40, bits = 8, block_size = 32, accuracy_level = 4> (x, b, s, z)
            levels = com.microsoft.MatMulBnb4 <K = 70, N = 40, block_size = 16, quant_type = 1> (x, c, t)
            wide = Cast <to = 1> (h)
            halves = MatMul(x, wide)
        }""",
        a=random.integers(0, 256, (40, 3, 16), np.uint8),
        b=random.integers(0, 256, (40, 3, 32), np.uint8),
        c=random.integers(0, 256, 1400, np.uint8),
        z=random.integers(0, 256, (40, 3), np.uint8),
        s=noise(40, 3),
        t=noise(175),
        h=noise(70, 64).astype(np.float16),
    )
    source = saved(tmp_path, layers)
    program = build_example(tmp_path, source, f"aarch64-linux:{cpu}", ARM_COMPILER)
    for rows in 7, 23:
        x = random.integers(-127, 128, (rows, 70)).astype(np.float32)
        x[:, ::32] = 127  # so that rounding to 8 bits changes nothing
        assert_close(run_example(program, x, [np.float32] * 4, *launcher), reference(source, {"x": x}))


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-linux:cascadelake"])
def test_a_quantised_tile_is_packed_to_bytes_four_vectors_at_a_time(tmp_path, target):
    layer = model(
        "(uint8[60, 64] x) => (uint8[60, 64] y) { y = QLinearMatMul(x, step, zero, w, step, signed, step, zero) }",
        w=np.ones((64, 64), np.int8),
        step=np.float32(0.01),
        zero=np.uint8(0),
        signed=np.int8(0),
    )
    listing = command("compile", saved(tmp_path, layer), "--emit", "asm", "--target", target)
    full_tile = 3 if target == "x86-64-v3" else 6
    assert listing.count("vpackuswb") >= full_tile
