"""A case of the survey: one small model and its inputs, drawn from a family by a seed."""

import zlib

import numpy as np
import onnx
from onnx import helper, numpy_helper

FAMILIES = {}
OPERATOR_SETS = {"": 21, "ai.onnx.ml": 3, "com.microsoft": 1}


def family(build):
    """Registers a function that builds a model on a `Case`. The last operator's first result is the output."""
    FAMILIES[build.__name__] = build
    return build


class Case:
    def __init__(self, family_name, seed, number):
        self.random = np.random.default_rng([zlib.crc32(family_name.encode()), seed, number])
        self.tolerance = 5e-4  # as a share of the largest result
        self.feed = {}
        self.description = []
        self._fixed_axes = {}
        self._nodes = []
        self._weights = []

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def axes(self, count, total):
        """Lengths whose product is about `total`. Often one is tiny and another huge."""
        shares = self.random.dirichlet([0.6] * count)
        return [max(round(max(total, 1) ** share), 1) for share in shares]

    def noise(self, *shape, dtype=np.float32):
        values = self.random.standard_normal(shape, np.float32)
        if np.dtype(dtype).kind == "f":
            return values.astype(dtype)
        return values > 0 if np.dtype(dtype).kind == "b" else np.abs(values * 25).astype(dtype)

    def input(self, array, fixed=()):
        """`fixed` lists the axes that keep their length in the model with free axes."""
        name = f"input{len(self.feed)}"
        self.feed[name] = array
        self._fixed_axes[name] = fixed
        self.note("x".join(map(str, array.shape)) + ("" if array.dtype == np.float32 else f" {array.dtype}"))
        return name

    def any_width(self):
        """A type for an operator that only moves elements."""
        return self.pick(np.float32, np.float32, np.uint8, np.float16, np.int64)

    def tensor(self, rank, count):
        """An input of about `count` elements of any width, and its shape."""
        shape = self.axes(rank, count)
        return self.input(self.noise(*shape, dtype=self.any_width())), shape

    def stretched(self, shape):
        """A shape that broadcasts to this one."""
        return [self.pick(size, size, 1) for size in shape]

    def image(self, channels, pixels, rank=2, dtype=np.float32):
        """A batch of images, channels first, with about this many pixels in all."""
        batch, *sides = self.axes(rank + 1, pixels)
        return self.input(self.noise(batch, channels, *sides, dtype=dtype), fixed=[1])

    def constant(self, value, dtype=None):
        name = f"constant{len(self._weights)}"
        self._weights.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def op(self, kind, *inputs, outputs=1, domain="", **attributes):
        """Returns the name of the result, or a list of them if there are several."""
        names = [f"result{len(self._nodes)}_{position}" for position in range(outputs)]
        self._nodes.append(helper.make_node(kind, inputs, names, domain=domain, **attributes))
        shown = {key: value for key, value in attributes.items() if len(str(value)) < 30}
        self.note(kind + "".join(f" {key}={value}" for key, value in shown.items()))
        return names[0] if outputs == 1 else names

    def note(self, words):
        self.description.append(words)

    def model(self, free):
        """With `free`, each axis that `input` did not fix is declared free, and nothing hints at its length."""
        inputs = [self._declaration(name, free) for name in self.feed]
        outputs = [onnx.ValueInfoProto(name=name) for name in self._nodes[-1].output]
        graph = helper.make_graph(self._nodes, "case", inputs, outputs, self._weights)
        sets = [helper.make_opsetid(*pair) for pair in OPERATOR_SETS.items()]
        return helper.make_model(graph, opset_imports=sets, ir_version=10).SerializeToString()

    def _declaration(self, name, free):
        array = self.feed[name]
        is_free = [free and axis not in self._fixed_axes[name] for axis in range(array.ndim)]
        shape = [f"{name}_{axis}" if is_free[axis] else length for axis, length in enumerate(array.shape)]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)
