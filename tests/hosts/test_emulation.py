import numpy as np
import pytest

from cliffless.cpu.targets import host_target
from cliffless.graph.builder import Builder
from cliffless.graph.recorder import constant
from cliffless.runtime import cpu
from tests.building import compiled, run, tensor
from tests.cpu.kernels.weights.test_formats import noise
from tests.hosts.emulation import CPUS, emulate
from tests.hosts.instructions import for_avx2


@pytest.mark.parametrize(
    ("name", "intrinsic"),
    [
        ("sse4", "sse2.pmadd.wd"),
        ("avx2", "avx2.pmadd.wd"),
        ("avx2-vnni", "vpdpbusd.256"),
        ("avx512", "pmaddw.d.512"),
        ("avx512-vnni", "vpdpbusd.512"),
    ],
)
def test_the_engine_writes_the_named_cpus_code_and_it_runs_here(monkeypatch, name, intrinsic):
    if not cpu.TARGET_FLAGS["x86-64-v3"] <= cpu.cpu_flags.__wrapped__():
        pytest.skip("needs AVX2")
    emulate(name, monkeypatch)
    assert {"name": host_target().name, "features": list(host_target().features)} == CPUS[name]
    b, x = Builder(), tensor(7, 64, dtype=np.uint8)
    left, right = noise((7, 64), np.uint8), noise((64, 32), np.int8)
    product = b.matmul(x, constant(right), (constant(0, np.uint8), constant(0, np.int8)))
    compilation = compiled(b.finish([x], [product]))
    assert any(intrinsic in kernel.text for kernel in compilation.kernels)
    np.testing.assert_array_equal(run(compilation, left)[0], left.astype(int) @ right)


def test_an_instruction_without_an_emulation_is_named():
    """LLVM would end the process instead."""
    with pytest.raises(NotImplementedError, match=r"avx512bf16\.cvtneps2bf16\.512"):
        for_avx2("declare <16 x bfloat> @llvm.x86.avx512bf16.cvtneps2bf16.512(<16 x float>)")
