"""The ONNX models that write.py compiles."""

import numpy as np
import onnx

from tests.first_release.weights import repeating

_HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1, "ai.onnx.ml" : 3]>'


def _parse(text, **weights):
    model = onnx.parser.parse_model(f"{_HEADER} stored {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def network():
    """Packed weights, free axes, several inputs and outputs, and metadata."""
    text = """(float[batch, 3, height, width] image, float[batch, 10] prior)
        => (float[batch, 16, ?, ?] features, float[batch, 10] scores, int64[batch] best) {
        stem = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (image, stem_weights, stem_bias)
        active = Relu(stem)
        dense = Conv <pads = [1, 1, 1, 1]> (active, dense_weights)
        filtered = Conv <pads = [1, 1, 1, 1], group = 16> (dense, depthwise_weights)
        mixed = Conv(filtered, pointwise_weights)
        features = Add(mixed, active)
        pooled = GlobalAveragePool(features)
        flat = Flatten(pooled)
        logits = Gemm(flat, classes, prior)
        scores = Softmax(logits)
        best = ArgMax <axis = 1, keepdims = 0> (logits)
    }"""
    model = _parse(
        text,
        stem_weights=repeating(16, 3, 3, 3),
        stem_bias=repeating(16),
        dense_weights=repeating(16, 16, 3, 3),
        depthwise_weights=repeating(16, 1, 3, 3),
        pointwise_weights=repeating(16, 16, 1, 1),
        classes=repeating(16, 10),
    )
    model.producer_name = "the first release's tests"
    model.domain = "example"
    model.model_version = 7
    model.doc_string = "A network"
    model.graph.doc_string = "Its graph"
    onnx.helper.set_model_props(model, {"names": '{0: "café", 1: "猫"}'})
    return model


def large():
    """Over 4 MiB of weights, so that the file is mapped and spans huge pages."""
    text = "(float[rows, 1024] x) => (float[rows, 1100] y) { y = Gemm(x, weights, bias) }"
    return _parse(text, weights=repeating(1024, 1100), bias=repeating(1100))


def half_precision():
    text = """(float16[rows, 24] x) => (float16[rows, 8] y, float[rows, 8] wide) {
        product = MatMul(x, weights)
        y = Relu(product)
        wide = Cast <to = 1> (y)
    }"""
    return _parse(text, weights=repeating(24, 8, dtype=np.float16))


def rare_types():
    """Types that are converted on their way in and out."""
    return _parse("""(bfloat16[n] brain, float8e4m3fn[n] tiny, int4[n] nibbles)
        => (bfloat16[n] total, float8e4m3fn[n] same_tiny, int4[n] same_nibbles) {
        a = Cast <to = 1> (brain)
        b = Cast <to = 1> (tiny)
        ab = Add(a, b)
        total = Cast <to = 16> (ab)
        same_tiny = Identity(tiny)
        same_nibbles = Identity(nibbles)
    }""")


def quantized():
    """The scales are powers of two, so that every engine rounds alike."""
    text = """(uint8[1, 8, height, width] x, float[rows, 32] tokens) => (uint8[1, 16, ?, ?] y, float[rows, 8] z)
        <float x_scale = {0.0625}, uint8 x_zero = {120}, float w_scale = {0.0078125}, int8 w_zero = {0},
         float y_scale = {0.5}, uint8 y_zero = {100}> {
        real = DequantizeLinear(x, x_scale, x_zero)
        filters = DequantizeLinear(weights, w_scale, w_zero)
        sums = Conv <pads = [1, 1, 1, 1]> (real, filters)
        y = QuantizeLinear(sums, y_scale, y_zero)
        z = com.microsoft.MatMulNBits <K = 32, N = 8, bits = 4, block_size = 16> (tokens, blocks, block_scales)
    }"""
    return _parse(
        text,
        weights=repeating(16, 8, 3, 3, dtype=np.int8),
        blocks=repeating(8, 2, 8, dtype=np.uint8),
        block_scales=repeating(16),
    )


def control_flow():
    """A branch whose sides differ in size, and a loop that carries a value, stacks another and may end early."""
    return _parse("""(bool twice, int64 trips, float limit, float[n] x)
        => (float[?] chosen, float[?] total, float[?] history) {
        chosen = If(twice) <
            then_branch = doubled () => (float[?] joined) { joined = Concat <axis = 0> (x, x) },
            else_branch = negated () => (float[?] minus) { minus = Neg(x) }>
        start = Constant <value = bool {1}> ()
        total, history = Loop(trips, start, chosen) <
            body = trip (int64 index, bool go, float[?] before) => (bool again, float[?] after, float largest) {
                after = Add(before, chosen)
                largest = ReduceMax <keepdims = 0> (after)
                again = Less(largest, limit)
            }>
    }""")


def sizes_from_data():
    return _parse("""(float[n] x, int64[1] k, int64[2] shape, int64[m] positions)
        => (int64[1, ?] places, float[?] top, int64[?] order, float[?, ?] grid, float[m] picked) {
        positive = Relu(x)
        places = NonZero(positive)
        top, order = TopK(x, k)
        grid = Reshape(x, shape)
        picked = Gather(x, positions)
    }""")


def numeric_steps():
    return _parse("""(float[n, 3, 3] matrices, float[1, length, 2] signal, int64[rows, 2] pairs)
        => (float[n] determinants, float[n, 3, 3] inverses, float[1, length, 2] spectrum, float[1, length, 2] waves,
            int64[?, 2] sorted_pairs, int64[?] first, int64[?] which, int64[?] counts, int64[?] numbers) {
        determinants = Det(matrices)
        inverses = com.microsoft.Inverse(matrices)
        spectrum = DFT(signal)
        waves = DFT <inverse = 1> (signal)
        sorted_pairs, first, which, counts = Unique <axis = 0> (pairs)
        numbers = Unique <sorted = 0> (pairs)
    }""")


def random_steps():
    return _parse("""(float[n] like) => (float[n] uniform, float[n] normal, float[n] unseeded) {
        uniform = RandomUniformLike <low = 2.0, high = 6.0, seed = 1.0> (like)
        normal = RandomNormalLike <mean = 10.0, scale = 2.0, seed = 2.0> (like)
        unseeded = RandomUniformLike(like)
    }""")


def strings():
    return _parse(r"""(string[n] texts, string[m] numerals, float[m] numbers)
        => (string[n] marked, bool[n] same, string[n, ?] words, int64[n] counts, string[n, ?] halves, int64[n] parts,
            string[?] upper, bool[n] matches, string[?] distinct, float[m] parsed, string[m] printed)
        <string[1] suffix = {"…"}, string[1] wanted = {"the"}> {
        marked = StringConcat(texts, suffix)
        same = Equal(texts, wanted)
        words, counts = StringSplit(texts)
        halves, parts = StringSplit <delimiter = ",", maxsplit = 1> (texts)
        upper = StringNormalizer <case_change_action = "UPPER", stopwords = ["The"], locale = "C.UTF-8"> (texts)
        matches = RegexFullMatch <pattern = "\\w+( \\w+)*"> (texts)
        distinct = Unique <sorted = 0> (texts)
        parsed = Cast <to = 1> (numerals)
        printed = Cast <to = 8> (numbers)
    }""")


def tokenizers():
    return _parse(r"""(string[n] texts)
        => (string[n, ?] words, string[n, ?] pieces, string[n, ?] characters, float[n, 4] grams) {
        words = com.microsoft.Tokenizer <tokenexp = "\\w+", mark = 0, mincharnum = 2, pad_value = "#"> (texts)
        pieces = com.microsoft.Tokenizer <separators = [" ", ",+"], mark = 1, mincharnum = 1, pad_value = ""> (texts)
        characters = com.microsoft.Tokenizer <tokenexp = ".", mark = 0, mincharnum = 1, pad_value = "#"> (texts)
        grams = TfIdfVectorizer <
            mode = "TFIDF", min_gram_length = 1, max_gram_length = 2, max_skip_count = 1,
            pool_strings = ["cat", "the", "the", "cat", "cat", "sat"], ngram_counts = [0, 2],
            ngram_indexes = [1, 0, 3, 2], weights = [0.5, 0.5, 2.0, 2.0]> (words)
    }""")


def python_patterns():
    """The first release gave patterns to Python's `re`, so a stored program may hold ones that RE2 refuses."""
    return _parse(r"""(string[n] texts) => (string[n, ?] before_commas, bool[n] doubled) {
        before_commas = com.microsoft.Tokenizer <
            tokenexp = "\\w+(?=,)", mark = 0, mincharnum = 1, pad_value = "#"> (texts)
        doubled = RegexFullMatch <pattern = "(\\w+), \\1"> (texts)
    }""")


def sequences():
    return _parse("""(seq(float[?, 2]) given, float[rows, 2] x, int64 position, int64[parts] lengths)
        => (seq(float[?, 2]) longer, seq(float[?, 2]) shorter, int64 length, float[?, 2] member, float[?, 2] joined,
            seq(float[?, 2]) pieces, seq(float[?, 2]) pair) {
        longer = SequenceInsert(given, x, position)
        shorter = SequenceErase(given)
        length = SequenceLength(longer)
        member = SequenceAt(given, position)
        joined = ConcatFromSequence <axis = 0> (longer)
        pieces = SplitToSequence(x, lengths)
        pair = SequenceConstruct(x, member)
    }""")


def optionals():
    return _parse("""(optional(float[n]) maybe, float[m] fallback)
        => (bool has, float[?] y, optional(float[m]) wrapped) {
        has = OptionalHasElement(maybe)
        y = If(has) <
            then_branch = present () => (float[?] content) { content = OptionalGetElement(maybe) },
            else_branch = absent () => (float[?] minus) { minus = Neg(fallback) }>
        wrapped = Optional(fallback)
    }""")


def maps():
    return _parse("""(map(string, float) features, string[n] names, int64[n] codes)
        => (seq(map(string, float)) by_name, seq(map(int64, float)) by_number, int64[n] numbers, string[n] labels) {
        row = ai.onnx.ml.DictVectorizer <string_vocabulary = ["age", "größe", "weight"]> (features)
        by_name = ai.onnx.ml.ZipMap <classlabels_strings = ["a", "b", "c"]> (row)
        by_number = ai.onnx.ml.ZipMap <classlabels_int64s = [30, 10, 20]> (row)
        numbers = ai.onnx.ml.LabelEncoder <
            keys_strings = ["cat", "dog"], values_int64s = [5, 6], default_int64 = -1> (names)
        labels = ai.onnx.ml.LabelEncoder <
            keys_int64s = [5, 6], values_strings = ["cat", "dog"], default_string = "other"> (codes)
    }""")


MODELS = [
    network,
    large,
    half_precision,
    rare_types,
    quantized,
    control_flow,
    sizes_from_data,
    numeric_steps,
    random_steps,
    strings,
    tokenizers,
    python_patterns,
    sequences,
    optionals,
    maps,
]
