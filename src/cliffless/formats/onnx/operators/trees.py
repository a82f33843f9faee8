"""Tree ensembles. All trees descend together, a level on each trip of a loop, by gathers from tables of nodes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cliffless.formats.layers.batches import in_batches
from cliffless.formats.layers.movement import along
from cliffless.formats.onnx.context import Context, Floats, Ints, Strings, Tensor
from cliffless.formats.onnx.operators.classical import TRANSFORMS, as_rows, labelled, transformed
from cliffless.formats.onnx.registry import ML, operator
from cliffless.graph import sizes
from cliffless.graph.formula import FLOAT32, INT64, Array
from cliffless.graph.model import Value
from cliffless.graph.recorder import constant

_MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF")
_MEMBER, _LEAF = 6, 7
# For each mode, whether a feature that is below, at or above the threshold takes the true branch.
_TAKES_TRUE = np.array([[1, 1, 0], [1, 0, 0], [0, 1, 1], [0, 0, 1], [0, 1, 0], [1, 0, 1], [0, 1, 0], [0, 0, 0]], bool)
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_MOST_WEIGHTS = 2**28  # nodes times targets
_DESCENT_ELEMENTS = 4  # that a step down needs for each sample and tree, beside the thresholds


@dataclass(frozen=True)
class _Forest:
    """Arrays with a row for each node."""

    roots: Array
    modes: Array
    features: Array
    thresholds: Array  # (nodes, members): only a membership test has more than one
    children: Array  # (nodes, 2): if false, if true
    missing_is_true: Array


def _depth(b: Context, forest: _Forest) -> int:
    level, depth = np.unique(forest.roots), 0
    while (level := level[forest.modes[level] != _LEAF]).size:
        level = np.unique(forest.children[level])
        depth += 1
        if depth > min(len(forest.modes), 4096):
            b.fail("a tree has a cycle, or is past the limit of 4096 levels")
    return depth


def _leaves(b: Context, rows: Value, forest: _Forest) -> Value:
    """The leaf that each sample reaches in each tree."""
    own = np.arange(len(forest.modes))
    (count, width), is_leaf = rows.shape, forest.modes == _LEAF
    features = np.where(is_leaf, 0, forest.features)
    if features.min() < 0:
        b.fail("a feature's index is negative")
    b.require(sizes.less(int(features.max()), width), "the trees read feature {} of {}", int(features.max()), width)
    # Each node has four ways on: below, at and above the threshold, and for NaN. A leaf's all lead to itself.
    takes_true = np.column_stack([_TAKES_TRUE[forest.modes], forest.missing_is_true | (forest.modes == 5)])
    ways = np.where(is_leaf[:, None], own[:, None], forest.children[own[:, None], takes_true.astype(int)])
    flat = b.reshape(rows, [rows.count])
    starts = along(b, b.multiply(b.iota(count), b.scalar(width)), 0, 2)

    def descend(_: Value, carried: Sequence[Value]) -> tuple[Value, list[Value], list[Value]]:
        (nodes,) = carried
        feature = b.gather(flat, b.add(starts, b.gather(constant(features, INT64), nodes, 0)), 0)
        members = b.gather(constant(forest.thresholds, rows.dtype), nodes, 0)
        threshold = b.reshape(b.slice(members, 2, 0, 1), nodes.shape)
        is_at = b.reduce("max", b.map("equal", b.reshape(feature, (*nodes.shape, 1)), members), [2], keep=False)
        side = b.map("select", b.map("equal", feature, feature), constant(2, INT64), 3)
        way = b.map("select", is_at, 1, b.map("select", b.map("less", feature, threshold), 0, side))
        return constant(True), [b.gather(constant(ways.ravel(), INT64), b.add(b.multiply(nodes, 4), way), 0)], []

    roots = b.broadcast(constant(forest.roots, INT64), (count, len(forest.roots)))
    return b.loop(b.scalar(_depth(b, forest)), None, [roots], descend)[0]


def _scores(b: Context, x: Value, forest: _Forest, votes: tuple[Any, Any, Any], targets: int, aggregate: str) -> Value:
    """`votes` holds each weight's leaf, its target and its value."""
    aggregate = b.choice("aggregate_function", aggregate, _AGGREGATES)
    dtype = as_rows(b, x).dtype
    if not 0 < len(forest.modes) * targets <= _MOST_WEIGHTS or min(votes[1], default=0) < 0:
        b.fail(f"expected from 1 to {_MOST_WEIGHTS} nodes times targets, and no negative target")
    combine, nothing = {"MIN": (np.minimum, math.inf), "MAX": (np.maximum, -math.inf)}.get(aggregate, (np.add, 0.0))
    operation = "sum" if aggregate == "AVERAGE" else aggregate.lower()
    leaves = np.array(votes[0], np.int64)
    voted = np.array(votes[1], np.int64)
    values = votes[2]
    groups = _trees_by_target(b, forest, leaves, voted, targets)
    # A last row, of no weight, is for the trees that fill up the groups.
    weights = np.full((len(forest.modes) + 1, targets if groups is None else 1), nothing, dtype)
    cells: Any = leaves, voted if groups is None else 0
    combine.at(weights[:-1], cells, values)
    trees = len(forest.roots)

    def combined(rows: Value) -> Value:
        reached = _leaves(b, rows, forest)
        if groups is None:
            return b.reduce(operation, b.gather(constant(weights), reached, 0), [1], keep=False)
        grouped = b.gather(b.pad(reached, (0, 0), (0, 1), len(forest.modes)), constant(groups), 1)
        return b.reduce(operation, b.gather(constant(weights.ravel()), grouped, 0), [2], keep=False)

    descent = trees * (_DESCENT_ELEMENTS + forest.thresholds.shape[1])
    votes_read = trees * targets if groups is None else groups.size
    scores = in_batches(b, as_rows(b, x), descent + votes_read, combined)
    if aggregate == "AVERAGE":
        return b.divide(scores, trees)
    return b.map("select", b.map("equal", scores, nothing), 0, scores) if nothing else scores


def _trees_by_target(b: Context, forest: _Forest, leaves: Array, voted: Array, targets: int) -> Array | None:
    """A row of trees for each target, where each tree votes for only one, as in boosting. None if not.

    Short rows are filled up with the number of trees.
    """
    if targets == 1 or voted.max(initial=0) >= targets:
        return None
    lowest = np.full(len(forest.modes), targets)
    highest = np.zeros(len(forest.modes), np.int64)
    np.minimum.at(lowest, leaves, voted)
    np.maximum.at(highest, leaves, voted)
    branches = np.flatnonzero(forest.modes != _LEAF)
    if_false, if_true = forest.children[branches].T
    for _ in range(_depth(b, forest)):  # each round carries the leaves' targets up a level
        lowest[branches] = np.minimum(lowest[if_false], lowest[if_true])
        highest[branches] = np.maximum(highest[if_false], highest[if_true])
    owners = highest[forest.roots]
    counts = np.bincount(owners, minlength=targets)
    if (lowest[forest.roots] < owners).any():
        return None
    groups = np.full((targets, counts.max()), len(owners))
    groups[np.arange(counts.max()) < counts[:, None]] = np.argsort(owners, kind="stable")
    return groups


def _listed_scores(
    b: Context,
    x: Value,
    votes: tuple[Ints, Ints, Ints, Any],
    targets: int,
    aggregate: str,
    *,
    nodes_falsenodeids: Ints,
    nodes_featureids: Ints,
    nodes_modes: Strings,
    nodes_nodeids: Ints,
    nodes_treeids: Ints,
    nodes_truenodeids: Ints,
    base_values: Floats = (),
    base_values_as_tensor: Tensor | None = None,
    nodes_hitrates: Floats = (),
    nodes_hitrates_as_tensor: Tensor | None = None,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_values: Floats = (),
    nodes_values_as_tensor: Tensor | None = None,
) -> Value:
    """For the older operators, which name each node by its tree and a number. `votes` starts with those two."""
    rows = {name: row for row, name in enumerate(zip(nodes_treeids, nodes_nodeids, strict=True))}
    modes = np.array([_MODES.index(b.choice("mode", mode, _MODES)) for mode in nodes_modes])
    links = zip(modes, nodes_treeids, nodes_falsenodeids, nodes_truenodeids, strict=True)
    forest = _Forest(
        np.unique(nodes_treeids, return_index=True)[1],
        modes,
        np.reshape(nodes_featureids, modes.shape),
        np.reshape(nodes_values_as_tensor.array if nodes_values_as_tensor else nodes_values, (len(modes), 1)),
        np.array([(0, 0) if mode == _LEAF else (rows[tree, no], rows[tree, yes]) for mode, tree, no, yes in links]),
        np.array(nodes_missing_value_tracks_true or [0] * len(modes), bool),
    )
    scores = _scores(b, x, forest, ([rows[name] for name in zip(*votes[:2])], *votes[2:]), targets, aggregate)
    base = base_values_as_tensor.array if base_values_as_tensor else np.array(base_values or [0])
    return b.add(scores, constant(base.ravel()[-targets:], scores.dtype))


@operator("TreeEnsembleRegressor", domain=ML, attributes_of=_listed_scores)
def tree_regressor(
    b: Context,
    x: Value,
    *,
    n_targets: int,
    target_ids: Ints,
    target_nodeids: Ints,
    target_treeids: Ints,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    target_weights: Floats = (),
    target_weights_as_tensor: Tensor | None = None,
    **nodes: Any,
) -> Value:
    weights = target_weights_as_tensor.array if target_weights_as_tensor else target_weights
    scores = _listed_scores(
        b, x, (target_treeids, target_nodeids, target_ids, weights), n_targets, aggregate_function, **nodes
    )
    return b.cast(transformed(b, scores, post_transform), FLOAT32)


@operator("TreeEnsembleClassifier", domain=ML, sets_kinds=True, attributes_of=_listed_scores)
def tree_classifier(
    b: Context,
    x: Value,
    *,
    class_ids: Ints,
    class_nodeids: Ints,
    class_treeids: Ints,
    class_weights: Floats = (),
    class_weights_as_tensor: Tensor | None = None,
    classlabels_int64s: Ints = (),
    classlabels_strings: Strings = (),
    post_transform: str = "NONE",
    **nodes: Any,
) -> list[Value]:
    weights = class_weights_as_tensor.array if class_weights_as_tensor else np.array(class_weights)
    classes = len(classlabels_int64s) + len(classlabels_strings)
    is_binary = classes == 2 and len(set(class_ids)) == 1  # the one score is then the second class's
    votes = class_treeids, class_nodeids, [0] * len(class_ids) if is_binary else class_ids, weights
    scores = _listed_scores(b, x, votes, 1 if is_binary else classes, "SUM", **nodes)
    if is_binary:
        is_chance = post_transform in ("NONE", "PROBIT") and weights.min() >= 0
        scores = b.concat([b.subtract(1, scores) if is_chance else b.map("neg", scores), scores], 1)
    labels = labelled(b, b.reduce("argmax", scores, [1], keep=False), classlabels_int64s, classlabels_strings)
    return [labels, b.cast(transformed(b, scores, post_transform), FLOAT32)]


@operator("TreeEnsemble", domain=ML)
def tree_ensemble(
    b: Context,
    x: Value,
    *,
    leaf_targetids: Ints,
    leaf_weights: Tensor,
    n_targets: int,
    nodes_falseleafs: Ints,
    nodes_falsenodeids: Ints,
    nodes_featureids: Ints,
    nodes_modes: Tensor,
    nodes_splits: Tensor,
    nodes_trueleafs: Ints,
    nodes_truenodeids: Ints,
    tree_roots: Ints,
    aggregate_function: int = 1,
    membership_values: Tensor | None = None,
    nodes_hitrates: Tensor | None = None,
    nodes_missing_value_tracks_true: Ints = (),
    post_transform: int = 0,
) -> Value:
    inner, leaves = len(nodes_featureids), len(leaf_targetids)

    def with_leaves(column: Any, fill: float = 0) -> Array:
        rows = np.reshape(column, (inner, *np.shape(column)[1:]))
        return np.concatenate([rows, np.full((leaves, *rows.shape[1:]), fill, rows.dtype)])

    listed = membership_values.array if membership_values else np.zeros(0)
    sets = np.split(listed, np.flatnonzero(np.isnan(listed)) + 1)  # a NaN ends each set
    if inner * max(map(len, sets)) > _MOST_WEIGHTS:
        b.fail(f"its sets, padded to one size, are past the limit of {_MOST_WEIGHTS} members")
    thresholds = np.full((inner, max(1, *map(len, sets))), np.nan)
    thresholds[:, 0] = nodes_splits.array
    for node, members in zip(np.flatnonzero(nodes_modes.array == _MEMBER), sets):
        thresholds[node, : len(members)] = members
    links = np.array([nodes_falsenodeids, nodes_truenodeids]) + inner * np.array([nodes_falseleafs, nodes_trueleafs])
    forest = _Forest(
        np.array(tree_roots),
        with_leaves(nodes_modes.array, _LEAF),
        with_leaves(nodes_featureids),
        with_leaves(thresholds),
        with_leaves(links.T),
        with_leaves(nodes_missing_value_tracks_true or [0] * inner) != 0,
    )
    votes = np.arange(inner, inner + leaves), leaf_targetids, leaf_weights.array
    scores = _scores(b, x, forest, votes, n_targets, _AGGREGATES[aggregate_function])
    return transformed(b, scores, TRANSFORMS[post_transform])
