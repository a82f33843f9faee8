import pytest

from cliffless.cpu.names import ARM_CPUS, X86_CPUS
from cliffless.cpu.targets import find_target
from cliffless.runtime import cpu
from cliffless.runtime.program import target_label


@pytest.mark.parametrize(
    ("text", "label", "with_bfloat16"),
    [
        ("x86-64-linux:znver3", "x86-64-v3", ""),
        ("x86-64-linux:alderlake", "x86-64-v3+avxvnni", ""),
        ("x86-64-linux:skylake-avx512", "x86-64-v4", ""),
        ("X86-64-Linux:CascadeLake", "x86-64-v4+avx512vnni", ""),
        ("x86-64-linux:znver4", "x86-64-v4+avx512vnni", "+avx512bf16"),
        ("x86-64-windows:sapphirerapids", "x86-64-v4-windows+avx512vnni", "+avx512bf16"),
        ("aarch64-linux:neoverse-n1", "aarch64-linux+dotprod+lse", ""),
        ("aarch64-linux:neoverse-v1", "aarch64-linux+dotprod+lse", "+bf16"),
    ],
)
def test_a_name_selects_its_instructions_and_bfloat16_only_when_asked(text, label, with_bfloat16):
    assert find_target(text).label == label
    assert find_target(text, bfloat16=True).label == label + with_bfloat16


@pytest.mark.parametrize("bfloat16", [False, True])
def test_each_named_cpu_looks_for_its_own_target_first_in_a_filled_cache(monkeypatch, bfloat16):
    names = [*(f"x86-64-linux:{name}" for name in X86_CPUS), *(f"aarch64-linux:{name}" for name in ARM_CPUS)]
    for target in (find_target(name, bfloat16=bfloat16) for name in names):
        flags = cpu.required_flags({"name": target.name, "features": target.features})
        monkeypatch.setattr(cpu, "cpu_flags", lambda flags=flags: flags)
        assert target_label(cpu.runnable_targets()[0]) == target.label
