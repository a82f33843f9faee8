"""The passes, in order."""

from cliffless.cpu.passes.attention import fuse_attention
from cliffless.cpu.passes.conversions import delay_conversions
from cliffless.cpu.passes.dequantization import sink_dequantization
from cliffless.cpu.passes.epilogues import fuse_epilogues
from cliffless.cpu.passes.integers import use_integer_kernels
from cliffless.cpu.passes.padding import expand_padding
from cliffless.cpu.passes.pools import cascade_max_pools
from cliffless.cpu.passes.quantization import expand_quantization
from cliffless.cpu.passes.residuals import requantize_shortcuts
from cliffless.cpu.passes.rotary import recognize_rotations
from cliffless.cpu.passes.siblings import join_narrow_convolutions
from cliffless.cpu.passes.stored import use_stored_bytes, use_stored_weights
from cliffless.cpu.passes.sums import fuse_terms_into_sums
from cliffless.cpu.passes.transposed import expand_transposed_convolutions
from cliffless.passes.affine import fold_scales_into_weights
from cliffless.passes.caches import keep_caches_narrow
from cliffless.passes.constants import compute_constants
from cliffless.passes.copies import absorb_reshapes
from cliffless.passes.duplicates import merge_duplicates
from cliffless.passes.fusion import fuse_maps
from cliffless.passes.halves import move_halves
from cliffless.passes.layout import sink_transposes
from cliffless.passes.normalization import recognize_normalizations
from cliffless.passes.pointwise import hoist_pointwise_convolutions, sum_before_widening
from cliffless.passes.rewriting import Pass
from cliffless.passes.widening import widen_weights
from cliffless.passes.windows import absorb_padding

# These rearrange layers and fuse them. The GPU back end runs them too.
FUSING_PASSES: list[Pass] = [
    sum_before_widening,
    cascade_max_pools,
    fuse_maps,
    requantize_shortcuts,
    fuse_epilogues,
    expand_transposed_convolutions,
    hoist_pointwise_convolutions,
    absorb_reshapes,
]
PASSES: list[Pass] = [
    use_stored_weights,
    widen_weights,
    merge_duplicates,
    keep_caches_narrow,
    recognize_rotations,
    fuse_attention,
    move_halves,
    sink_transposes,
    sink_dequantization,
    use_integer_kernels,
    use_stored_bytes,
    recognize_normalizations,
    expand_quantization,
    compute_constants,
    absorb_padding,
    fold_scales_into_weights,
    join_narrow_convolutions,
    *FUSING_PASSES,
    delay_conversions,
    expand_padding,
    compute_constants,  # again, for what the passes made of weights
    fuse_terms_into_sums,
]
