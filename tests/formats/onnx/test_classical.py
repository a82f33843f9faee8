"""Classical models at their real sizes: tables are built once, and memory goes with the job."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper

from cliffless import InferenceSession, InputError
from tests.session.support import assert_close, executor_of, noise, program_of, reference
from tests.session.test_guarantees import python_calls

ML = "ai.onnx.ml"
STRING = onnx.TensorProto.STRING


def graph_of(nodes, element, shape, outputs="y", weights=()):
    given = element if isinstance(element, onnx.TypeProto) else helper.make_tensor_type_proto(element, shape)
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    graph = helper.make_graph(nodes, "g", [helper.make_value_info("x", given)], results, weights)
    opsets = [helper.make_opsetid(*pair) for pair in (("", 20), (ML, 3), ("com.microsoft", 1))]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def single(operator, element=onnx.TensorProto.FLOAT, shape=("N", 6), outputs="y", domain=ML, **attributes):
    node = helper.make_node(operator, ["x"], list(outputs), domain=domain, **attributes)
    return graph_of([node], element, shape, outputs)


def words(count):
    return [f"w{number}" for number in range(count)]


def vocabulary(count, shape=None):
    table = helper.make_tensor("table", STRING, shape or [count], [word.encode() for word in words(count)])
    return graph_of([helper.make_node("Gather", ["table", "x"], ["y"])], onnx.TensorProto.INT64, ["N"], weights=[table])


def scores_by_word(count):
    entries = helper.make_map_type_proto(STRING, helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, []))
    return single("DictVectorizer", entries, string_vocabulary=[*words(count), "w3"])


def bigrams(count):
    grams = {"ngram_counts": [0, count], "ngram_indexes": range(count + count // 2), "pool_strings": words(count) * 2}
    lengths = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 1}
    return single("TfIdfVectorizer", STRING, ["N"], domain="", mode="TF", **grams, **lengths)


TEXTS, NUMBERS = np.array(["w2", "w3", "other", "w3"], object), np.array([3, -1, 2])
TABLES = {
    "texts to numbers": (
        lambda n: single("LabelEncoder", STRING, ["N"], keys_strings=words(n), values_int64s=range(n)),
        TEXTS,
    ),
    "numbers to texts": (
        lambda n: single("CategoryMapper", 7, ["N"], cats_strings=words(n), cats_int64s=range(n)),
        NUMBERS,
    ),
    "stop words": (
        lambda n: single("StringNormalizer", STRING, ["N"], domain="", stopwords=words(n), is_case_sensitive=1),
        TEXTS,
    ),
    "a constant of texts": (vocabulary, NUMBERS),
    "n-grams": (bigrams, TEXTS),
    "a map": (scores_by_word, {"w3": 2.0, "w5": 3.0, "other": 1.0}),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_call_builds_no_table(name):
    make, x = TABLES[name]
    source = make(20_000)
    small, large = InferenceSession(make(10)), InferenceSession(source)
    assert python_calls(large, x) == python_calls(small, x)
    tracemalloc.start()
    (result,) = large.run(None, {"x": x})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * result.nbytes + 20_000  # not a byte for each entry
    np.testing.assert_array_equal(result, reference(source, {"x": x})[0], strict=True)


def test_patterns_are_compiled_at_load():
    pytest.importorskip("re2")
    tokens = {"domain": "com.microsoft", "mark": 0, "mincharnum": 1, "pad_value": ""}
    for source in (
        single("RegexFullMatch", STRING, ["N"], domain="", pattern="w(3|71)+"),
        single("Tokenizer", STRING, ["N"], separators=["w|72", "(?=73)"], **tokens),
        single("Tokenizer", STRING, ["N"], tokenexp="[w74]+", **tokens),
    ):
        session = InferenceSession(source)
        assert python_calls(session, TEXTS) == python_calls(session, TEXTS)


def test_picks_from_constant_texts_are_checked_and_may_outnumber_them():
    session, x = InferenceSession(vocabulary(4, [2, 2])), np.array([1, 0, -1, 1, 1])
    assert session.run(None, {"x": x})[0].tolist() == np.reshape(words(4), (2, 2))[x].tolist()
    with pytest.raises(InputError, match="out of range"):
        session.run(None, {"x": np.array([2])})


def radial(vectors, gamma=0.2):
    kernel = {"kernel_type": "RBF", "kernel_params": [gamma, 0.0, 3.0], "support_vectors": vectors.ravel().tolist()}
    return single(
        "SVMRegressor", n_supports=len(vectors), coefficients=noise(len(vectors)).tolist(), rho=[0.5], **kernel
    )


def voting(vectors_per_class):
    classes, count = len(vectors_per_class), sum(vectors_per_class)
    pairs = classes * (classes - 1) // 2
    numbers = {
        "coefficients": (classes - 1) * count,
        "support_vectors": 6 * count,
        "rho": pairs,
        "prob_a": pairs,
        "prob_b": pairs,
    }
    floats = {name: (noise(size, seed=seed) / 2).tolist() for seed, (name, size) in enumerate(numbers.items(), 1)}
    kernel = {"kernel_type": "SIGMOID", "kernel_params": [0.1, 0.1, 3.0], "vectors_per_class": vectors_per_class}
    return single("SVMClassifier", outputs="yz", classlabels_ints=range(classes), **kernel, **floats)


def forest(trees, targets, *, boosted, aggregate="SUM"):
    """Trees of three branches and four leaves. A boosted one votes for one target, and none for the last."""
    rng = np.random.default_rng(0)
    tree, node = np.divmod(np.arange(7 * trees), 7)
    is_leaf = node >= 3
    voted = tree[is_leaf] % (targets - 1) if boosted else rng.integers(0, targets, 4 * trees)
    columns = {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": rng.integers(0, 6, len(node)),
        "nodes_values": noise(len(node)),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * node + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * node + 2),
        "target_treeids": tree[is_leaf],
        "target_nodeids": node[is_leaf],
        "target_ids": voted,
        "target_weights": noise(4 * trees, seed=1),
    }
    listed = {name: column.tolist() for name, column in columns.items()}
    return single("TreeEnsembleRegressor", n_targets=targets, aggregate_function=aggregate, **listed)


MODELS = {
    "radial SVM": lambda: radial(noise(2000, 6, seed=1)),
    "SVM with probabilities": lambda: voting([500, 0, 700, 500]),
    "random forest": lambda: forest(500, 8, boosted=False, aggregate="AVERAGE"),
    "boosted trees": lambda: forest(500, 8, boosted=True),
    "boosted trees' least": lambda: forest(500, 8, boosted=True, aggregate="MIN"),
}


@pytest.mark.parametrize("name", MODELS)
def test_memory_does_not_go_with_rows_times_the_model(name):
    source = MODELS[name]()
    session = InferenceSession(source)
    for rows in 1, 131, 3001:
        feed = {"x": noise(rows, 6, seed=rows)}
        assert_close(session.run(None, feed), reference(source, feed))
    assert executor_of(session)._idle[0].blocks.total < 12 * 2**20
    assert len(session.run(None, {"x": noise(0, 6)})[0]) == 0


def test_boosted_trees_store_one_weight_for_a_leaf():
    few, many = (program_of(InferenceSession(forest(400, targets, boosted=True))) for targets in (3, 201))
    assert len(many.weights) < 1.2 * len(few.weights)


def test_the_radial_kernel_is_right_far_from_the_origin_and_at_infinity():
    vectors = noise(40, 6, seed=1) + np.repeat(np.float32([3e4, -1e4]), 20)[:, None]
    x = vectors[::4] + noise(10, 6) / 2
    x[0, 0], x[1, 0] = np.inf, np.nan
    source = radial(vectors)
    (result,) = InferenceSession(source).run(None, {"x": x})
    np.testing.assert_allclose(result, reference(source, {"x": x})[0], atol=1e-5)


@pytest.mark.parametrize("spread", [1, 2**51], ids=["dense", "hashed"])
def test_integers_are_looked_up_in_compiled_code(spread):
    keys = np.random.default_rng(0).permutation(np.arange(-4096, 4096))[:3000] * spread
    source = single("LabelEncoder", onnx.TensorProto.INT64, ["N"], keys_int64s=keys.tolist(), values_int64s=range(3000))
    session = InferenceSession(source)
    assert not any(step["host"] for step in program_of(session).steps)
    for x in np.concatenate([keys, keys + 1, keys - 1, [-(2**63), 2**63 - 1]]), keys[:0]:
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], reference(source, {"x": x})[0], strict=True)


@pytest.mark.parametrize(
    ("mode", "shortest", "longest", "skips", "on_host"),
    [("TF", 1, 1, 0, False), ("TFIDF", 1, 3, 2, False), ("IDF", 3, 3, 0, False), ("TFIDF", 1, 3, 20, True)],
)
@pytest.mark.parametrize(("texts", "signs"), [(True, np.abs), (False, np.positive)], ids=["words", "signed weights"])
def test_ngrams_are_counted_as_in_onnxruntime(mode, shortest, longest, skips, on_host, texts, signs):
    rng = np.random.default_rng(0)
    items = np.array(words(7), object) if texts else np.arange(-3, 4) * 2**40
    grams = [np.unique(rng.integers(0, 6, (4 * length**2, length)), axis=0) for length in (1, 2, 3)]
    pool = items[np.concatenate([each.ravel() for each in grams])].tolist()
    count = sum(map(len, grams))
    source = single(
        "TfIdfVectorizer",
        STRING if texts else onnx.TensorProto.INT64,
        ["N", "L"],
        domain="",
        mode=mode,
        min_gram_length=shortest,
        max_gram_length=longest,
        max_skip_count=skips,
        ngram_counts=[0, grams[0].size, grams[0].size + grams[1].size],
        ngram_indexes=rng.permutation(count).tolist(),
        weights=signs(noise(count)).tolist(),
        **{"pool_strings" if texts else "pool_int64s": pool},
    )
    session = InferenceSession(source)
    assert any(step["host"] for step in program_of(session).steps) == on_host
    for shape in (3, 50), (1, 3), (2, 1), (2, 0):
        feed = {"x": rng.choice(items, shape)}
        assert_close(session.run(None, feed), reference(source, feed), 1e-6)


def test_texts_that_are_looked_up_as_they_are_fed_take_any_form_and_are_checked():
    session = InferenceSession(single("LabelEncoder", STRING, [2], keys_strings=["a", "é"], values_int64s=[5, 6]))
    assert not any(step["host"] for step in program_of(session).steps)
    assert session.get_inputs()[0].type == "tensor(string)"
    for x in ["é", "b"], np.array(["é", "b"]), np.array(["é".encode(), b"b"], object):
        assert session.run(None, {"x": x})[0].tolist() == [6, -1]
    with pytest.raises(InputError, match=r"input 'x'.*str or bytes"):
        session.run(None, {"x": np.array(["a", 1], object)})
    with pytest.raises(InputError, match="must have 2 along axis 0"):
        session.run(None, {"x": np.array(["a"], object)})


def test_texts_that_are_also_an_output_stay_texts():
    encoder = helper.make_node("LabelEncoder", ["x"], ["y"], domain=ML, keys_strings=["w3"], values_int64s=[5])
    session = InferenceSession(graph_of([encoder, helper.make_node("Identity", ["x"], ["z"])], STRING, ["N"], "yz"))
    numbers, texts = session.run(None, {"x": TEXTS})
    assert (numbers.tolist(), texts.tolist()) == ([-1, 5, -1, 5], TEXTS.tolist())


def test_the_zeros_under_the_counts_are_not_stored():
    attributes = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "ngram_counts": [0], "mode": "TF"}
    source = single(
        "TfIdfVectorizer", STRING, [8, 4], domain="", ngram_indexes=[99_999], pool_strings=["a"], **attributes
    )
    assert len(program_of(InferenceSession(source)).weights) < 10_000
