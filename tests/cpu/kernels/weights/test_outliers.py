import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cliffless.cpu.kernels.weights.outliers import split

WIDTH = 2
EDGES = st.sampled_from([-255, -129, -128, -65, -64, 0, 1, 64, 65, 127, 128, 255])


def cannot_saturate(weights):
    pairs = weights.astype(int).reshape(-1, 2)
    return all((255 * np.maximum(signed, 0).sum(1) < 2**15).all() for signed in (pairs, -pairs))


@given(arrays(np.int16, (2, 3, 8), elements=EDGES | st.integers(-255, 255)))
def test_the_parts_are_safe_and_add_up_to_the_weights(lines):
    safe, outliers = split(lines, WIDTH)
    extra = np.ascontiguousarray(outliers.weights).view(np.int8).reshape(-1, WIDTH, 4)
    assert cannot_saturate(safe)
    assert cannot_saturate(extra)
    total = np.pad(safe.astype(int), [(0, 0), (0, 1), (0, 0)]).reshape(4, WIDTH, 2, 4)
    for panel in range(4):
        for step in range(*outliers.starts[panel : panel + 2]):
            total[panel, :, outliers.words[step]] += extra[step]
    np.testing.assert_array_equal(total.reshape(2, 4, 8)[:, :3], lines)
