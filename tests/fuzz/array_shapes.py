"""Feeds arrays of mutated shapes to compiled models, some of them tuned for a mutated `shape_hint`.

Where ONNX Runtime takes the arrays too, the results must agree. Each array lies against a page that cannot be read.
"""

import ctypes
import functools
import math
import mmap
import random
import sys

import numpy as np
from onnx.reference import ReferenceEvaluator

import cliffless
from tests.formats.onnx.support import assert_close, peer_session
from tests.fuzz import driver
from tests.fuzz.families import FAMILIES, WINOGRADS

SIZES = [0, 0, 1, 1, 1, 2, 2, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 31, 33, 63, 65]
LARGE = [127, 257, 1000, 4099, 2**16 + 1, 2**20, 2**31 - 1, 2**31, 2**32 + 1, 2**40, 2**48, 2**59]
ODD_HINTS = [None, -1, 2.5, "8", True, [], np.int8(3), 2**64]
MOST_ELEMENTS = 2**18
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def changed_shapes(draw, feeds):
    """Equal sizes mostly change together, since a model may need them to be equal."""
    shapes = {name: list(array.shape) for name, array in feeds.items()}
    for _ in range(draw.choice([1, 1, 2, 2, 3, 4])):
        shape = draw.choice(list(shapes.values()))
        axis, size = draw.randrange(len(shape) or 1), draw.choice(draw.choice([SIZES, SIZES, SIZES, LARGE]))
        if not shape or draw.random() < 0.03:
            shape[axis : axis + 1] = draw.choice([[], [1, size]])
        elif draw.random() < 0.3:
            shape[axis] = size
        else:
            before, shape[axis] = shape[axis], size
            for other in (each for each in shapes.values() if each is not shape):
                other[:] = [size if each == before else each for each in other]
    return shapes


def filled(draw, like, shape):
    """A huge shape gets an empty axis, or is a broadcast that no copy could hold, or is cut down."""
    while math.prod(shape) > MOST_ELEMENTS or math.prod(filter(None, shape)) > 2**59:
        if 2**33 < math.prod(shape) < 2**59 and draw.random() < 0.1:
            return np.broadcast_to(like.flat[0], shape)
        if draw.random() < 0.3:
            shape[draw.randrange(len(shape))] = 0
        else:
            shape[shape.index(max(shape))] = draw.choice(SIZES + LARGE[:5])
    rng = np.random.default_rng(draw.getrandbits(32))
    values = rng.standard_normal(shape, np.float32) if like.dtype.kind == "f" else rng.choice(like.ravel(), shape)
    return guarded(np.asarray(values), at_end=draw.random() < 0.7)


def guarded(array, at_end):
    room = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    start = mmap.PAGESIZE + (room - array.nbytes) * at_end
    placed = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    placed[...] = array
    assert _protect(memory.ctypes.data, len(memory), 0) == 0
    assert _protect(memory.ctypes.data + mmap.PAGESIZE, room, mmap.PROT_READ) == 0
    return placed


def session(name, hint=None):
    options = cliffless.SessionOptions()
    options.shape_hint, options.disabled_algorithms = hint, WINOGRADS - {name} if name in WINOGRADS else []
    return cliffless.InferenceSession(FAMILIES[name][0].SerializeToString(), options)


usual_session = functools.cache(session)
peer = functools.cache(lambda name: peer_session(FAMILIES[name][0]))


def changed_hint(draw, feeds):
    hints = changed_shapes(draw, feeds)
    shape = draw.choice(list(hints.values()))
    if shape and draw.random() < 0.15:
        shape[draw.randrange(len(shape))] = draw.choice(ODD_HINTS)
    return draw.choice(
        [hints] * 6 + [shape] * 3 + [{draw.choice([*ODD_HINTS[:5], "x"]): shape}, draw.choice(ODD_HINTS)]
    )


def difference_between(results, expected):
    try:
        assert_close(results, expected)
    except AssertionError as error:
        return " ".join(str(error).split())[:300]


def attempt(number, enter):
    draw, name = random.Random(number), list(FAMILIES)[number % len(FAMILIES)]
    usual = FAMILIES[name][1]
    ours = session(name, changed_hint(draw, usual)) if draw.random() < 0.08 else usual_session(name)
    feeds = {key: filled(draw, usual[key], shape) for key, shape in changed_shapes(draw, usual).items()}
    case = f"{name} on {', '.join('x'.join(map(str, array.shape)) for array in feeds.values())}"
    try:
        results = ours.run(None, feeds)
    except cliffless.CliffError as error:
        results = error
    if any(array.size > MOST_ELEMENTS or max(array.shape, default=0) > 2**20 for array in feeds.values()):
        return "refused" if isinstance(results, Exception) else "ran"  # ONNX Runtime may loop over an empty axis
    enter(driver.ASKING_A_PEER)
    try:
        expected = peer(name).run(None, {key: array.copy() for key, array in feeds.items()})
    except Exception:  # its errors share no base
        return "refused" if isinstance(results, Exception) else "ran"
    if isinstance(results, Exception):
        return "refused" if "memory" in str(results) else f"refused only here: {case}: {results}"
    if (difference := difference_between(results, expected)) and not all(array.size for array in feeds.values()):
        # ONNX Runtime leaves some sums of nothing unwritten.
        difference = difference_between(results, ReferenceEvaluator(FAMILIES[name][0]).run(None, feeds))
    return f"fault: {case}: {difference}" if difference else "agreed"


if __name__ == "__main__":
    sys.exit(driver.main(attempt))
