"""The passes, in order. They are the CPU's, less those that make its own fused or integer kernels."""

from cliffless.cpu.passes.padding import expand_padding
from cliffless.cpu.passes.pipeline import FUSING_PASSES
from cliffless.cpu.passes.quantization import expand_quantization
from cliffless.cuda.passes.epilogues import fuse_more_epilogues
from cliffless.cuda.passes.limits import limit_tensors
from cliffless.cuda.passes.storage import round_to_tf32, store_halves
from cliffless.cuda.targets import Arithmetic
from cliffless.passes.affine import fold_scales_into_weights
from cliffless.passes.constants import compute_constants
from cliffless.passes.duplicates import merge_duplicates
from cliffless.passes.layout import sink_transposes
from cliffless.passes.normalization import recognize_normalizations
from cliffless.passes.rewriting import Pass
from cliffless.passes.widening import widen_weights
from cliffless.passes.windows import absorb_padding

_PASSES: list[Pass] = [
    widen_weights,
    merge_duplicates,
    sink_transposes,
    recognize_normalizations,
    expand_quantization,
    compute_constants,
    absorb_padding,
    fold_scales_into_weights,
    *FUSING_PASSES,
    fuse_more_epilogues,
    expand_padding,
    compute_constants,  # again, for what the passes made of weights
]
_STORAGE: dict[Arithmetic, list[Pass]] = {
    Arithmetic.FLOAT32: [],
    Arithmetic.TF32: [round_to_tf32],
    Arithmetic.FLOAT16: [store_halves],
}


def passes_for(arithmetic: Arithmetic) -> list[Pass]:
    return [*_PASSES, *_STORAGE[arithmetic], limit_tensors]
