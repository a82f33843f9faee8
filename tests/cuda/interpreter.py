"""Runs a kernel in Triton's interpreter, as a GPU would in what matters: blocks in any order, and TF32 cut short."""

import math
import tempfile
import types
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle
from triton.runtime.interpreter import interpreter_builder as builder
from triton.runtime.jit import JITFunction

from cliffless.cuda.cubins import load_function

_NUMPY_NAMES = {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")}


class Libdevice:
    """The interpreter has no libdevice, so NumPy's functions of the same names stand for it."""

    def __getattr__(self, name):
        if name in ("erf", "erfc"):
            function = np.vectorize(getattr(math, name), otypes=[float])
        else:
            function = getattr(np, (_NUMPY_NAMES | {"pow": "power"}).get(name, name))

        def call(*arguments):
            arguments = tl.broadcast(*arguments) if len(arguments) == 2 else arguments
            first = arguments[0]
            data = function(*(each.handle.data for each in arguments)).astype(first.handle.data.dtype)
            return tl.tensor(TensorHandle(data, first.dtype), first.type)

        return call


@cache
def _rewritten(function):
    return interpreter.FunctionRewriter(function).rewrite_ast()


@cache
def _kernel(source):
    with tempfile.TemporaryDirectory() as folder:
        function = load_function(source, Path(folder)).fn
        function.__globals__.update(gdc_wait=lambda: None, gdc_launch_dependents=lambda: None, libdevice=Libdevice())
        return _rewritten(function)


def _dot(multiply, left, right, total, precision, *rest):
    if precision == ir.INPUT_PRECISION.TF32:
        left, right = (TensorHandle((x.data.view(np.int32) & -0x2000).view(np.float32), x.dtype) for x in (left, right))
    return multiply(left, right, total, precision, *rest)


@contextmanager
def _interpreting(translate):
    """Triton's interpreter replaces parts of the language, which its compiler needs back afterwards."""

    def on_host(access, at, mask_at):
        """The access, with the pointers and the mask at these positions among its arguments."""

        def translated(*arguments):
            pointers = arguments[at]
            item = pointers.get_element_ty().primitive_bitwidth // 8
            moved = TensorHandle(translate(pointers.data, arguments[mask_at].data, item), pointers.dtype)
            return access(*arguments[:at], moved, *arguments[at + 1 :])

        return translated

    scope = interpreter._patch_lang(types.SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    scope.set_attr(tl.tensor, "__index__", lambda self: int(self.handle.data.item()))  # its own fails in NumPy 2.4
    scope.set_attr(JITFunction, "__call__", lambda self, *given, **named: _rewritten(self.fn)(*given, **named))
    scope.set_attr(builder, "create_dot", partial(_dot, builder.create_dot))
    scope.set_attr(builder, "create_masked_load", on_host(builder.create_masked_load, 0, 1))
    scope.set_attr(builder, "create_masked_store", on_host(builder.create_masked_store, 0, 2))
    scope.set_attr(builder, "create_atomic_rmw", on_host(builder.create_atomic_rmw, 1, 3))
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        scope.restore()


def _argument(parameter, word):
    kind = tl.str_to_ty(parameter.type, None)
    dtype = np.uint64 if kind.is_ptr() else {"i32": np.int32, "i64": np.int64}[parameter.type]
    return tl.tensor(TensorHandle(np.array([word], dtype), kind), kind)


def run_kernel(source, words, blocks, translate, random):
    """`translate` turns the addresses of a load or a store into the host's, or refuses them."""
    function = _kernel(source)
    with _interpreting(translate):
        builder.set_grid_dim(blocks, 1, 1)
        for block in random.permutation(blocks).tolist():
            builder.set_grid_idx(block, 0, 0)
            function(*map(_argument, source.parameters, words))
