"""The ai.onnx.ml domain, as scikit-learn's exporter uses it: features and linear models."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from cliffless.formats.layers.hashing import positions_in
from cliffless.formats.onnx.context import Context, Floats, Ints, Strings, Tensor
from cliffless.formats.onnx.kinds import STRING, Kind
from cliffless.formats.onnx.operators.elementwise import is_nan
from cliffless.formats.onnx.registry import ML, operator
from cliffless.graph import sizes
from cliffless.graph.formula import FLOAT32, INT64
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


def as_rows(b: Context, x: Value) -> Value:
    """Samples by features, as float32 unless they are float64."""
    if x.rank not in (1, 2) or b.kind(x) == STRING:
        b.fail(f"expected a vector or a matrix of numbers, got {x}")
    return b.with_rank(x if x.dtype == np.float64 else b.cast(x, FLOAT32), 2)


def transformed(b: Context, scores: Value, transform: str) -> Value:
    match b.choice("post_transform", transform, TRANSFORMS):
        case "SOFTMAX":
            return b.softmax(scores, -1)
        case "LOGISTIC":
            return b.map("sigmoid", scores)
        case "SOFTMAX_ZERO":
            is_zero = b.map("less_equal", b.map("abs", scores), 1e-7)
            return b.map("select", is_zero, 0, b.softmax(b.map("select", is_zero, -math.inf, scores), -1))
        case "PROBIT":  # Winitzki's approximation of the inverse error function, as in ONNX Runtime
            centred = b.subtract(b.multiply(scores, 2), 1)
            log = b.map("log", b.multiply(b.subtract(1, centred), b.add(1, centred)))
            half = b.add(b.multiply(log, 0.5), 2 / (math.pi * 0.147))
            root = b.map("sqrt", b.subtract(b.multiply(half, half), b.divide(log, 0.147)))
            size = b.map("sqrt", b.multiply(b.map("max", b.subtract(root, half), 0), 2))
            return b.map("select", b.map("less", centred, 0), b.map("neg", size), size)
    return scores


def labelled(b: Context, chosen: Value, numbers: Ints, texts: Strings) -> Value:
    table = b.strings(texts) if texts else constant(numbers, INT64)
    return b.as_kind(b.gather(table, b.cast(chosen, INT64), 0), b.kind(table))


def look_up(b: Context, x: Value, keys: Sequence[object]) -> Value:
    """Each element's position in `keys`, or the number of keys."""
    is_text = b.kind(x) == STRING
    if not is_text and x.dtype.kind == "i" and all(isinstance(key, int) for key in keys):
        return positions_in(b, b.cast(x, INT64), np.array(keys, INT64))
    listed = [key if key == key else None for key in keys]
    return b.host("look_up", [x], [(INT64, x.shape)], keys=listed, strings=is_text)[0]


def _translated(b: Context, x: Value, keys: Sequence[object], table: Value) -> Value:
    """`table` has a value for each key, and then the default."""
    if table.count != len(keys) + 1:
        b.fail(f"it has {len(keys)} keys for {table.count - 1} values")
    return b.as_kind(b.gather(table, look_up(b, x, keys), 0), b.kind(table))


@operator("LabelEncoder", domain=ML, host="on strings or floats", sets_kinds=True)
def label_encoder(
    b: Context,
    x: Value,
    *,
    classes_strings: Strings = (),
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Tensor | None = None,
    keys_floats: Floats = (),
    keys_int64s: Ints = (),
    keys_strings: Strings = (),
    keys_tensor: Tensor | None = None,
    values_floats: Floats = (),
    values_int64s: Ints = (),
    values_strings: Strings = (),
    values_tensor: Tensor | None = None,
) -> Value:
    if classes_strings:
        numbers = range(len(classes_strings))
        return category_mapper(
            b,
            x,
            cats_strings=classes_strings,
            cats_int64s=numbers,
            default_int64=default_int64,
            default_string=default_string,
        )
    keys = keys_tensor.array.ravel().tolist() if keys_tensor else [*keys_floats, *keys_int64s, *keys_strings]
    kind = (
        values_tensor.kind
        if values_tensor
        else STRING
        if values_strings
        else Kind("float" if values_floats else "int64")
    )
    values = (
        values_tensor.array.ravel().tolist() if values_tensor else [*values_floats, *values_int64s, *values_strings]
    )
    default = default_string if kind == STRING else default_float if kind.storage.kind == "f" else default_int64
    table = np.array([*values, default_tensor.array.item() if default_tensor else default], object)
    return _translated(b, x, keys, b.stored(Tensor(table if kind == STRING else table.astype(kind.storage), kind)))


@operator("CategoryMapper", domain=ML, host="on strings", sets_kinds=True)
def category_mapper(
    b: Context,
    x: Value,
    *,
    cats_int64s: Ints,
    cats_strings: Strings,
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Value:
    if b.kind(x) == STRING:
        return _translated(b, x, cats_strings, constant([*cats_int64s, default_int64], INT64))
    return _translated(b, x, cats_int64s, b.strings([*cats_strings, default_string]))


@operator("OneHotEncoder", domain=ML, host="on strings", sets_kinds=True)
def one_hot_encoder(
    b: Context, x: Value, *, cats_int64s: Ints = (), cats_strings: Strings = (), zeros: int = 1
) -> Value:
    if b.kind(x) == STRING:
        x = _translated(b, x, cats_strings, b.iota(len(cats_strings) + 1))
        cats_int64s = range(len(cats_strings))
    ones = b.map("equal", b.reshape(b.cast(x, INT64), (*x.shape, 1)), constant(cats_int64s, INT64))
    if not zeros:
        (known,) = b.dims(b.reduce("min", b.reduce("max", ones, [-1]), range(ones.rank)))
        b.require(sizes.equal(known, 1), "the input has a category that the encoder does not know")
    return b.cast(ones, FLOAT32)


@operator("ZipMap", domain=ML, host="always", sets_kinds=True)
def zip_map(b: Context, x: Value, *, classlabels_int64s: Ints = (), classlabels_strings: Strings = ()) -> Value:
    keys, rows = [*classlabels_int64s, *classlabels_strings], as_rows(b, x)
    (handle,) = b.host("zip_map", [b.assume_shape(rows, (rows.shape[0], len(keys)))], [(INT64, ())], keys=keys)
    return b.as_kind(handle, Kind("seq", Kind("map", Kind("float"), "string" if classlabels_strings else "int64")))


@operator("DictVectorizer", domain=ML, host="always", sets_kinds=True)
def dict_vectorizer(b: Context, x: Value, *, int64_vocabulary: Ints = (), string_vocabulary: Strings = ()) -> Value:
    keys, element = [*int64_vocabulary, *string_vocabulary], b.kind(x).element
    if element is None or not element.is_native:
        b.unsupported(f"expected a map to numbers, got {b.kind(x)}")
    return b.host("vectorize_map", [x], [(element.storage, (1, len(keys)))], keys=keys, dtype=element.storage.name)[0]


@operator("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(b: Context, x: Value, indices: Value) -> Value:
    return b.gather(b.with_rank(x, 2), b.reshape(indices, [indices.count]), -1)


@operator("FeatureVectorizer", domain=ML)
def feature_vectorizer(b: Context, *features: Value, inputdimensions: Ints) -> Value:
    rows = [b.cast(b.with_rank(x, 2), FLOAT32) for x in features]
    rows = [b.reshape(x, (x.shape[0], sizes.product(x.shape[1:]))) for x in rows]
    return b.concat([b.pad(x, (0, 0), (0, n - x.shape[1])) for x, n in zip(rows, inputdimensions, strict=True)], 1)


@operator("Binarizer", domain=ML)
def binarizer(b: Context, x: Value, *, threshold: float = 0.0) -> Value:
    return b.cast(b.map("less", threshold, x if x.dtype.kind == "f" else b.cast(x, np.float64)), x.dtype)


@operator("Scaler", domain=ML)
def scaler(b: Context, x: Value, *, offset: Floats = (0.0,), scale: Floats = (1.0,)) -> Value:
    x = x if x.dtype == np.float64 else b.cast(x, FLOAT32)
    return b.cast(b.multiply(b.subtract(x, constant(offset, x.dtype)), constant(scale, x.dtype)), FLOAT32)


@operator("Normalizer", domain=ML)
def normalizer(b: Context, x: Value, *, norm: str = "MAX") -> Value:
    x = b.cast(x, FLOAT32)
    if b.choice("norm", norm, ("MAX", "L1", "L2")) == "L2":
        size = b.map("sqrt", b.reduce("sum", b.multiply(x, x), [-1]))
    else:
        size = b.reduce("max", x, [-1]) if norm == "MAX" else b.reduce("sum", b.map("abs", x), [-1])
    return b.divide(x, b.map("select", b.map("equal", size, 0), 1, size))


@operator("Imputer", domain=ML)
def imputer(
    b: Context,
    x: Value,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    marker = replaced_value_float if x.dtype.kind == "f" else replaced_value_int64
    missing = is_nan(b, x) if math.isnan(marker) else b.map("equal", x, marker)
    return b.map("select", missing, constant(imputed_value_floats or imputed_value_int64s, x.dtype), x)


def linear(b: Context, x: Value, coefficients: Floats, intercepts: Floats, count: int) -> Value:
    rows = as_rows(b, x)
    if isinstance(features := rows.shape[1], int):
        # ONNX Runtime ignores coefficients past those that the input needs, and its own example model has some.
        coefficients = coefficients[: count * features]
    scores = b.matmul(rows, constant(np.reshape(coefficients, (count, -1)).T, rows.dtype))
    return b.cast(b.add(scores, constant(intercepts or 0, rows.dtype)), FLOAT32)


@operator("LinearRegressor", domain=ML)
def linear_regressor(
    b: Context,
    x: Value,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Value:
    return transformed(b, linear(b, x, coefficients, intercepts, targets), post_transform)


@operator("LinearClassifier", domain=ML, sets_kinds=True)
def linear_classifier(
    b: Context,
    x: Value,
    *,
    coefficients: Floats,
    classlabels_ints: Ints = (),
    classlabels_strings: Strings = (),
    intercepts: Floats = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Value]:
    classes = len(classlabels_ints) + len(classlabels_strings)
    scores = linear(b, x, coefficients, intercepts, len(intercepts) or classes)
    if scores.shape[1] == 1 and classes == 2:  # the one score is the second class's
        chosen = b.map("less", 0, b.reshape(scores, scores.shape[:1]))
        other = b.subtract(1, scores) if post_transform == "NONE" else b.map("neg", scores)
        scores = b.concat([other, scores], 1)
    else:
        chosen = b.reduce("argmax", scores, [1], keep=False)
    return [labelled(b, chosen, classlabels_ints, classlabels_strings), transformed(b, scores, post_transform)]
