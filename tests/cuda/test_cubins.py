"""Real cubins, which Triton compiles without a GPU, and what the launcher assumes of them and of NVIDIA's header."""

import dataclasses
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import triton

from cliffless.cuda import cubins, launcher
from cliffless.cuda.kernels.task import ALGORITHMS
from cliffless.cuda.targets import ARCHITECTURES, Arithmetic
from cliffless.graph import primitives as p
from cliffless.graph.builder import Builder
from cliffless.plan.lowering import Lowering, external
from cliffless.runtime.cuda import api, arrays, executor, gpu, layout
from tests.building import HEIGHT, tensor, weights, window
from tests.cuda.harness import backend
from tests.cuda.models import AFFINE, on_gpu
from tests.cuda.test_sessions import assert_affine, assert_falls_back

HEADERS = Path(triton.__file__).parent / "backends/nvidia/include"


def sources(builder, inputs, outputs, gpu_name, arithmetic=Arithmetic.TF32):
    chosen = backend(arithmetic, ARCHITECTURES[gpu_name])
    graph = builder.finish(inputs, outputs)
    for transform in chosen.passes():
        graph = graph if transform.__name__ == "compute_constants" else transform(graph)
    found = {}

    def steps_for(*work):
        task = chosen.task(*work)
        task.emit()
        found.update((step.code.name, step.code) for step in task.steps)
        return task.steps

    Lowering(graph, list(map(external, graph.inputs)), steps_for).run()
    return list(found.values())


def assembly_of(source, gpu_name, folder):
    """The kernel's PTX, once its cubin is known to be what the launcher expects."""
    architecture = ARCHITECTURES[gpu_name]
    compiled = cubins.run_triton(source, architecture, folder)
    metadata, ptx = compiled.metadata, compiled.asm["ptx"]
    assert compiled.asm["cubin"].startswith(b"\x7fELF") and metadata.name == source.name
    assert (metadata.num_warps, metadata.global_scratch_size, metadata.profile_scratch_size) == (source.warps, 0, 0)
    assert metadata.shared <= architecture.shared_bytes
    widths = [32 if parameter.type == "i32" else 64 for parameter in source.parameters]
    assert list(map(int, re.findall(r"\.param \.[a-z](\d+) .*_param_\d+", ptx))) == [*widths, 64, 64]
    (folder / "kernel.cubin").write_bytes(compiled.asm["cubin"])
    usage = subprocess.check_output(
        [HEADERS.parent / "bin/cuobjdump", "-res-usage", folder / "kernel.cubin"], text=True
    )
    assert " STACK:0 " in usage, "registers spill"
    assert ("griddepcontrol.wait" in ptx) == architecture.overlaps_launches
    if architecture.overlaps_launches:
        assert ".global" not in ptx.partition("\n{")[2].partition("griddepcontrol.wait")[0]
    return ptx


@pytest.mark.parametrize(
    ("gpu_name", "arithmetic", "instruction"),
    [
        ("sm_75", Arithmetic.FLOAT16, r"fma\.rn\.f32"),
        ("sm_90", Arithmetic.FLOAT32, r"fma\.rn\.f32"),
        ("sm_80", Arithmetic.TF32, r"mma\.sync\S*tf32"),
        ("sm_90", Arithmetic.TF32, r"wgmma\S*tf32"),
        ("sm_90", Arithmetic.FLOAT16, r"wgmma\S*f32\.f16"),
        ("sm_120", Arithmetic.FLOAT16, r"mma\.sync\S*f32\.f16"),
    ],
)
def test_a_convolution_uses_tensor_cores_and_wide_loads(gpu_name, arithmetic, instruction, tmp_path):
    b = Builder()
    x = tensor(1, 14, 14, 64)
    result = b.map("silu", b.add(b.convolve(x, weights(3, 3, 64, 64), window(3)), weights(64)))
    (source,) = sources(b, [x], [result], gpu_name, arithmetic)
    ptx = assembly_of(source, gpu_name, tmp_path)
    assert re.search(instruction, ptx)
    assert re.search(r"cp\.async\.cg\.shared\.global.*0x10|ld\.global\.v4", ptx) and "st.global.v4" in ptx


@pytest.mark.parametrize("gpu_name", ["sm_80", "sm_90"])
def test_every_algorithm_compiles(gpu_name, tmp_path):
    b = Builder()
    x, picks, shares = tensor(1, HEIGHT, 2, 8), tensor(3, 2, dtype=np.int64), tensor(3, 2)
    outputs = [
        b.matmul(shares, b.transpose(shares, (1, 0))),
        b.convolve(x, weights(2, 1, 1, 8), window((2, 1)), 8),
        b.pool("max", x, window((2, 1))),
        b.softmax(x, 1),
        b.normalize(shares, 1e-5),
        b.reduce("sum", shares, [0]),
        b.reduce("argmax", shares, [1]),
        b.gather(x, picks, 1),
        b.gather_elements(shares, picks, 0),
        b.resample(x, 1, picks, shares),
        b.map("gelu", b.multiply(x, 0.3)),
        b.iota(HEIGHT),
        b.size_tensor([HEIGHT, 1]),
    ]
    found = sources(b, [x, picks, shares], outputs, gpu_name)
    covered = {re.match(r"(.*?)_[fi]\d", source.name)[1] for source in found}
    assert covered | {"convolution"} == {algorithm.name for algorithm in ALGORITHMS}
    for source in found:
        ptx = assembly_of(source, gpu_name, tmp_path)
        assert "ld.global.v4" in ptx or not source.name.startswith(("map", "depthwise", "pool"))


def test_a_kernel_that_triton_cannot_compile_leaves_the_model_to_the_cpu(stand_in, monkeypatch):
    stand_in(compiles=True)
    monkeypatch.setattr(triton, "compile", lambda *_: Path("/").read_text())
    assert_falls_back("Triton cannot compile map_f32.*directory")


def test_a_real_cubin_is_stored_and_loaded(stand_in):
    driver = stand_in(compiles=True)
    assert_affine(on_gpu(AFFINE, enable_cache=False))
    assert set(driver.launches) == set(driver.compiled)


def test_structures_constants_and_functions_agree_with_nvidias_header(tmp_path):
    facts = {
        **{f"offsetof(CUlaunchConfig, {name})": offset for name, offset in launcher.CONFIG.items()},
        **{f"offsetof(CUlaunchAttribute, {name})": offset for name, offset in launcher.ATTRIBUTE.items()},
        "sizeof(CUlaunchConfig)": launcher.CONFIG_BYTES,
        "sizeof(CUlaunchAttribute)": launcher.ATTRIBUTE_BYTES,
        "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION": launcher.PROGRAMMATIC_STREAM_SERIALIZATION,
        "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES": executor.MOST_DYNAMIC_SHARED_BYTES,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": gpu.CAPABILITY_MAJOR,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": gpu.CAPABILITY_MINOR,
        "CU_MEMHOSTALLOC_DEVICEMAP": gpu.MAPPED_TO_DEVICE,
        "CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL": arrays.DEVICE_ORDINAL,
        "CUDA_ERROR_OUT_OF_MEMORY": api.OUT_OF_MEMORY,
    }
    lines = [f'_Static_assert({fact} == {value}, "{fact}");' for fact, value in facts.items()]
    calls = "".join(f"{name}({', '.join('0' * count)});\n" for name, count in api.FUNCTIONS.items())
    # A name that the header redefines is an older version of the function, with narrower parameters.
    renamed = "".join(f"#ifdef {name}\n#error {name}\n#endif\n" for name in api.FUNCTIONS)
    text = "#include <stddef.h>\n#include <cuda.h>\n" + "\n".join(lines) + f"\n{renamed}void f(void) {{\n{calls}}}\n"
    command = ["gcc", "-fsyntax-only", "-Werror=implicit-function-declaration", f"-I{HEADERS}", "-xc", "-"]
    checked = subprocess.run(command, input=text, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr
    assert set(layout.NATIVE_CALLS) <= set(api.FUNCTIONS)


def test_the_kernels_know_every_field_of_their_primitives():
    """A new field changes what a primitive means. Teach its GPU kernel, or leave it to the CPU, and then list it."""
    fields = {each.primitive: {field.name for field in dataclasses.fields(each.primitive)} for each in ALGORITHMS}
    assert fields == {
        p.Convolution: {"window", "groups", "may_be_noisy"},  # a leave, which a kernel need not use
        p.Gather: {"axis", "copies_up_to"},  # a promise, which a kernel need not use
        p.GatherElements: {"axis"},
        p.Iota: set(),
        p.Map: {"formula"},
        p.MatMul: {"widened"},
        p.Normalize: {"epsilon", "centered", "axis"},
        p.Pool: {"operation", "window", "counts_padding"},
        p.Reduce: {"operation", "axes", "term"},  # which no pass for a GPU sets
        p.Resample: {"axis", "copies_up_to"},
        p.SizeTensor: {"elements"},
        p.Softmax: {"axis", "logarithmic"},
    }
