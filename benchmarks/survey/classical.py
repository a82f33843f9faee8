"""Classical models, and weights that a model computes from constants."""

import numpy as np

from benchmarks.survey.cases import family

ML = "ai.onnx.ml"


def _words(numbers):
    return np.char.add("word", numbers.astype(str)).astype(object)


@family
def low_rank_update(case):
    size, rank = case.pick(64, 300, 1024), case.pick(1, 8, 128)
    update = case.op("MatMul", case.constant(case.noise(size, rank)), case.constant(case.noise(rank, size)))
    weights = case.op("Add", case.constant(case.noise(size, size)), update)
    case.op("MatMul", case.input(case.noise(case.pick(1, 7, 100), size), fixed=[1]), weights)


@family
def label_encoder(case):
    size = case.pick(5, 1000, 50_000)
    keys = case.random.choice(case.pick(2 * size, 2**40), size, replace=False)
    x = case.random.choice(np.append(keys, -1), case.pick(1, 100, 30_000))
    if case.pick(True, False):
        x, table = _words(x), {"keys_strings": _words(keys).tolist()}
    else:
        table = {"keys_int64s": keys.tolist()}
    case.note(f"{size} keys")
    case.op("LabelEncoder", case.input(x), domain=ML, values_int64s=range(size), **table)


@family
def tf_idf(case):
    size, longest = case.pick(100, 5000, 50_000), case.pick(1, 2)
    pairs = np.unique(case.random.zipf(1.3, (size, 2)) % size, axis=0)
    count = size + len(pairs)
    case.note(f"{size} words")
    case.op(
        "TfIdfVectorizer",
        case.input(_words(case.random.zipf(1.3, (case.pick(1, 16), case.pick(10, 200, 3000))))),
        mode=case.pick("TF", "IDF", "TFIDF"),
        min_gram_length=1,
        max_gram_length=longest,
        max_skip_count=case.pick(0, 2),
        ngram_counts=[0, size],
        ngram_indexes=range(count),
        pool_strings=_words(np.append(np.arange(size), pairs)).tolist(),
        weights=np.abs(case.noise(count)).tolist(),  # as inverse document frequencies are
    )


@family
def svm(case):
    vectors, features = case.pick(10, 300, 3000), case.pick(4, 30, 200)
    case.note(f"{vectors} vectors")
    case.op(
        "SVMRegressor",
        case.input(case.noise(case.pick(1, 20, 300), features), fixed=[1]),
        domain=ML,
        kernel_type=case.pick("RBF", "RBF", "POLY", "SIGMOID"),
        kernel_params=[1 / features, 0.5, 3.0],
        n_supports=vectors,
        support_vectors=case.noise(vectors * features).tolist(),
        coefficients=case.noise(vectors).tolist(),
        rho=[0.5],
    )


@family
def tree_ensemble(case):
    trees, depth, targets = case.pick(3, 50, 300), case.pick(3, 7), case.pick(1, 10)
    nodes = 2 ** (depth + 1) - 1
    tree, node = np.divmod(np.arange(trees * nodes), nodes)
    is_leaf = node >= nodes // 2
    columns = {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": case.random.integers(0, 20, len(node)),
        "nodes_values": case.noise(len(node)),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * node + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * node + 2),
        "target_treeids": tree[is_leaf],
        "target_nodeids": node[is_leaf],
        "target_ids": case.pick(tree, node)[is_leaf] % targets,
        "target_weights": case.noise(is_leaf.sum()),
    }
    case.note(f"{trees} trees of depth {depth}")
    x = case.input(case.noise(case.pick(1, 50, 2000), 20), fixed=[1])
    listed = {name: column.tolist() for name, column in columns.items()}
    case.op("TreeEnsembleRegressor", x, domain=ML, n_targets=targets, **listed)
