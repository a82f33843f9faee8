"""What the kernels need to know about a CPU."""

from __future__ import annotations

from dataclasses import dataclass

from cliffless.codegen.registers import DType

KIB = 1024
_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"


@dataclass(frozen=True)
class Target:
    name: str
    triple: str
    cpu: str  # as LLVM names it
    vector_bytes: int
    registers: int
    tiles: tuple[tuple[int, int], ...]  # (rows, vectors) of a matrix product's accumulators that fit in registers
    l1_bytes: int
    l2_bytes: int
    multiplies_by_lane: bool = False  # an FMA can take one lane of a register as its factor
    features: tuple[str, ...] = ()  # LLVM's names for instructions beyond those of `cpu`

    @property
    def is_arm(self) -> bool:
        return self.triple == _ARM

    @property
    def reorders_instructions(self) -> bool:
        """Whether LLVM's scheduler runs. Given 32 registers, it hoists a tile's loads until the sums spill."""
        return self.registers < 32

    def lanes(self, dtype: DType) -> int:
        """Lanes of `dtype` in a vector. Narrow types count as 32 bits, since they are computed on as such."""
        return self.vector_bytes // max(dtype.itemsize, 4)


BASELINE = Target("x86-64-v2", _X86, "x86-64-v2", 16, 16, ((4, 2), (3, 3), (8, 1)), 32 * KIB, 256 * KIB)
AVX2 = Target("x86-64-v3", _X86, "x86-64-v3", 32, 16, ((6, 2), (4, 3), (8, 1)), 32 * KIB, 512 * KIB)
AVX512 = Target("x86-64-v4", _X86, "x86-64-v4", 64, 32, ((6, 4), (8, 3), (10, 2), (10, 1)), 32 * KIB, 1024 * KIB)
NEON = Target("aarch64-linux", _ARM, "generic", 16, 32, ((5, 4), (6, 3), (8, 2), (10, 1)), 32 * KIB, 512 * KIB, True)
TARGETS = {target.name: target for target in (BASELINE, AVX2, AVX512, NEON)}
