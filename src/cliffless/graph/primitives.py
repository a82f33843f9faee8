"""The few operations that every model is expressed in. `Builder` checks and creates them.

Images are channels-last: (batch, *spatial, channels), with one or two spatial axes. Where operands
"broadcast", they have the output's rank, and each axis has the output's size or is 1, perhaps only at run time.
"""

from __future__ import annotations

from dataclasses import dataclass

from cliffless.graph.formula import Formula
from cliffless.graph.model import Graph, Node
from cliffless.graph.sizes import Dim, Shape, Size
from cliffless.graph.stored import Coding


class Primitive:
    """The base of all primitives. An output's shape and type are on the node's output value."""


@dataclass(frozen=True)
class Map(Primitive):
    """A formula applied to broadcast operands."""

    formula: Formula


@dataclass(frozen=True)
class Reshape(Primitive):
    """The same elements in the output's shape."""


@dataclass(frozen=True)
class Transpose(Primitive):
    order: tuple[int, ...]


@dataclass(frozen=True)
class Slice(Primitive):
    """Along each axis, output element i is input element start + i * step."""

    starts: Shape
    steps: Shape


@dataclass(frozen=True)
class Broadcast(Primitive):
    """The input broadcast to the output's shape."""


@dataclass(frozen=True)
class Concat(Primitive):
    axis: int


@dataclass(frozen=True)
class Pad(Primitive):
    """(data, fill): a border of the scalar `fill`. No width is negative."""

    before: Shape
    after: Shape


@dataclass(frozen=True)
class Iota(Primitive):
    """0, 1, 2 and so on, as int64."""


@dataclass(frozen=True)
class SizeTensor(Primitive):
    """A tensor that holds sizes."""

    elements: Shape


@dataclass(frozen=True)
class ReadSizes(Primitive):
    """Binds a symbol to each element of an int64 tensor. It has no output."""

    symbols: tuple[Size, ...]


@dataclass(frozen=True)
class Require(Primitive):
    """Fails the run unless the condition holds. Each {} in the message stands for one of `values`."""

    condition: Dim
    message: str
    values: Shape


@dataclass(frozen=True)
class Gather(Primitive):
    """(data, indices): NumPy's `take`. Negative indices count from the end; others out of range fail the run."""

    axis: int
    copies_up_to: int = 0  # a promise: if the axis keeps a length of at most this, the result is the data


@dataclass(frozen=True)
class GatherElements(Primitive):
    """(data, indices): NumPy's `take_along_axis`. Their other axes are equal, and indices count as in `Gather`."""

    axis: int


@dataclass(frozen=True)
class Scatter(Primitive):
    """(matrix, indices, rows): each row in turn replaces the matrix's row at its index, which must be in range.

    With an `operation` of add, mul, min or max, it is combined with that row instead.
    """

    operation: str | None


@dataclass(frozen=True)
class Resample(Primitive):
    """(data, indices, weights), the last two of shape (size, taps): a weighted sum of `Gather`s along an axis."""

    axis: int
    copies_up_to: int = 0  # as for `Gather`


@dataclass(frozen=True)
class Reduce(Primitive):
    """sum, prod, min, max, or argmin or argmax (the first, as int64). Reduced axes stay, with size 1.

    A sum of integers is taken in the output's type, which may be wider.
    """

    operation: str
    axes: tuple[int, ...]
    term: Formula | None = None  # of each element, to sum in its place. Only the CPU's last passes set it.


@dataclass(frozen=True)
class Accumulate(Primitive):
    """The running results of add or mul along an axis, each from the one before."""

    operation: str
    axis: int
    exclusive: bool = False  # each result leaves out its own element
    backwards: bool = False


@dataclass(frozen=True)
class Rank(Primitive):
    """The int64 positions of the greatest elements along the last axis, in order, as many as the output holds.

    Of equal elements the first comes first. None may be NaN.
    """


@dataclass(frozen=True)
class Locate(Primitive):
    """The int64 positions of a bool vector's true elements, as many as the output holds. Zeros fill what is left."""


@dataclass(frozen=True)
class Suppress(Primitive):
    """(boxes, scores, overlap, least score): non-maximum suppression of each class of each image.

    Boxes are (images, count, 4): the two low and then the two high coordinates. Scores are (images, classes, count).
    The output is (images, classes, most): the kept boxes' positions, best first, and then -1. A box is kept if its
    score is above the least, and its intersection over union with no better kept one is above `overlap`.
    """


@dataclass(frozen=True)
class Softmax(Primitive):
    axis: int
    logarithmic: bool = False  # the logarithms of its results, which stay finite where those would be 0


@dataclass(frozen=True)
class Normalize(Primitive):
    """(x - mean) / sqrt(variance + epsilon) along an axis. The mean counts as 0 unless `centered`."""

    epsilon: float
    centered: bool
    axis: int


@dataclass(frozen=True)
class MatMul(Primitive):
    """(a, b): a matrix product. `b` is a plain matrix, or its batch axes broadcast with those of `a`.

    With 8-bit operands it takes (a, b, a's zero point, b's zero points), and gives exact int32 sums.
    `a` has one zero point; `b` has one for each column.
    """

    widened: str = ""  # why its weights are wider than the file stores them, if they are


@dataclass(frozen=True)
class Widen(Primitive):
    """(codes, scales, zero points), all constant: the matrix that they stand for.

    It is not folded, so that a back end's pass can give the codes to a kernel. `widen_weights` folds what is left.
    """

    coding: Coding


@dataclass(frozen=True)
class StoredMatMul(Primitive):
    """(a, codes, scales, zero points): `a` times a stored matrix, or its transpose. Only passes create it."""

    coding: Coding
    shape: tuple[int, int]
    is_transposed: bool


@dataclass(frozen=True)
class StoredGather(Primitive):
    """(indices, codes, scales, zero points): a `Gather` of a stored matrix's rows. Only passes create it."""

    coding: Coding
    shape: tuple[int, int]
    is_tied: bool  # whether a `StoredMatMul` reads the matrix too


@dataclass(frozen=True)
class Rotate(Primitive):
    """(x, cosines, sines): the rotary embedding, which turns the first `pairs` pairs of features along the last axis.

    Pair i is features 2i and 2i + 1 if `interleaved`, and otherwise i and i + pairs. The tables have a column for
    each pair, and their other axes broadcast. With `by_feature`, which excludes `interleaved`, they have a column for
    each member of a pair.
    """

    pairs: Dim
    interleaved: bool = False
    by_feature: bool = False


@dataclass(frozen=True)
class Append(Primitive):
    """(past, fresh, starts): a KV cache with new tokens. The first two are (batch, heads, tokens, depth).

    The past is filled up with zeros to the output's length, and then each row's `fresh` is written at its int64 start.
    The run fails unless that start is within the past or at its end, and leaves room. `lengths` names the model's input
    that is to blame then.
    """

    lengths: str


@dataclass(frozen=True)
class Attention(Primitive):
    """(query, key, value, *operands): weights(softmax(scores(query @ key))) @ value. Only passes create it.

    Each formula takes (the matrix so far, *operands). That matrix has the output's batch axes and rows, and a
    column for each row of `value`; everything broadcasts to it. The output's rows come before its last
    `head_axes` batch axes, which is how heads lie once they are joined.

    With a `rotation`, two more inputs follow: the tables by which it first turns the queries. A kernel may skip keys
    that the operands hide, so a NaN among those need not reach the output.

    A `sink` is one more score for each row, which takes its share of the softmax and has no value. Its operands have
    one column.
    """

    scores: Formula
    weights: Formula
    head_axes: int = 0
    rotation: Rotate | None = None
    sink: Formula | None = None


@dataclass(frozen=True)
class Window:
    """How a window moves over the spatial axes. No padding is negative."""

    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape

    @property
    def spans(self) -> tuple[int, ...]:
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilations))


@dataclass(frozen=True)
class Convolution(Primitive):
    """(image, weights of shape (*window, channels per group, output channels)).

    With 8-bit operands it also takes zero points, as `MatMul` does, and pads with the image's.
    """

    window: Window
    groups: int
    may_be_noisy: bool = False  # in bfloat16, a kernel may have several times the usual rounding error

    @property
    def is_pointwise(self) -> bool:
        window = self.window
        return self.groups == 1 and {*window.size, *window.strides} == {1} and {*window.before, *window.after} == {0}


@dataclass(frozen=True)
class TransposedConvolution(Primitive):
    """Input pixel i adds tap t to output pixel i * stride + t * dilation - before.

    Weights are as in `Convolution`. Here padding crops the output, and may be negative.
    """

    window: Window
    groups: int


@dataclass(frozen=True)
class Pool(Primitive):
    """The max or the average of each window's pixels within the image.

    An average's divisor also counts the window's padding if `counts_padding`, but never what lies past it.
    The average of bytes is float32.
    """

    operation: str
    window: Window
    counts_padding: bool = False


@dataclass(frozen=True)
class Quantize(Primitive):
    """(x, scale, zero point), broadcast: round(x / scale) + zero point, saturated to the zero point's type."""


@dataclass(frozen=True)
class Dequantize(Primitive):
    """(x, scale, zero point), broadcast: (x - zero point) * scale. Not folded, so that passes see integer weights."""


@dataclass(frozen=True)
class If(Primitive):
    """(condition, *outer values): both branches take the outer values.

    The condition is a bool scalar. Where the branches' sizes differ, the output has a symbol of its own.
    """

    if_true: Graph
    if_false: Graph


@dataclass(frozen=True)
class Loop(Primitive):
    """(most trips, condition, *carried, *outer values) to (*carried, *stacked).

    The body takes (trip, *carried, *outer values) and gives (condition, *carried, *items to stack).
    An axis of a carried value that the body changes is a symbol in `varying`, bound anew on each trip
    and at the end. `trips` is bound to the number of trips made.
    """

    body: Graph
    carried: int
    varying: tuple[Size, ...]
    trips: Size


@dataclass(frozen=True)
class Host(Primitive):
    """A step in NumPy, by its stable name in `cliffless.runtime.host`. It binds the symbols in `binds`,
    each of which is an axis of an output."""

    function: str
    attributes: dict[str, object]  # JSON
    binds: tuple[Size, ...] = ()


@dataclass(frozen=True)
class Fused(Primitive):
    """A primitive on the first `arity` inputs, and then a formula on (its result, *the other inputs)."""

    head: Primitive
    arity: int
    epilogue: Formula


@dataclass(frozen=True)
class Chain(Primitive):
    """Nodes that each take the one before's output first. Its inputs are all their other inputs, in order."""

    nodes: tuple[Node, ...]


VIEWS = (Reshape, Transpose, Slice, Broadcast)
