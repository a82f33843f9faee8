"""A description of the CPU that code is generated for."""

from __future__ import annotations

from dataclasses import dataclass

from cliffless.codegen.registers import DType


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
    system: str = "linux"  # or windows or macos, as `Program.system`
    halves_vectors: bool = False  # an FMA of a whole vector takes as long as two of half the width
    unaided_bytes: int = 0  # tensors up to this size are left to the hardware prefetcher

    @property
    def label(self) -> str:
        """The name with the features, as in x86-64-v4+avx512vnni."""
        return "+".join([self.name, *self.features])

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith("aarch64")

    @property
    def has_bfloat16(self) -> bool:
        return "avx512bf16" in self.features or "bf16" in self.features

    @property
    def reorders_instructions(self) -> bool:
        """Whether LLVM's scheduler runs. Given 32 registers, it hoists a tile's loads until the sums spill."""
        return self.registers < 32

    def lanes(self, dtype: DType) -> int:
        """Lanes of `dtype` in a vector. Narrow types count as 32 bits, since they are computed on as such."""
        return self.vector_bytes // max(dtype.itemsize, 4)
