"""Tree ensembles. All trees are walked at once, a level at a time, so memory follows the number of nodes."""

from __future__ import annotations

import numpy as np

from fixer.plugin import Array, Builder, Node, Value, dtypes, lowering, require, schemas

from .. import forests, scores
from ..forests import Forest

_FORMS = ("levels", "matrices")
_MATRIX_ELEMENTS = 1 << 24


def _columns(op: Builder, x: Value, forest: Forest) -> tuple[Value, Array]:
    """The columns that the nodes compare with their thresholds, and the column of each node.

    Every test becomes "greater than", which no NaN meets: a NaN is first replaced by the end that it counts as.
    """
    is_missing = op.IsNaN(x)
    require(
        not isinstance(features := op.shape(x)[1], int) or forest.width <= features, "it reads a feature past the last"
    )
    largest = np.finfo(dtypes.to_numpy(op.dtype(x))).max
    # Some runtimes take no infinite constant, so one is used only where a threshold calls for it.
    largest = np.inf if np.abs(forest.thresholds).max(initial=0) >= largest else largest
    parts, indices, start = [], np.zeros(len(forest.kinds), np.int64), 0
    for kind in np.unique(forest.kinds).tolist():
        members = forest.kinds == kind
        if kind in (forests.EQUAL, forests.EQUAL_OR_MISSING):
            pairs = np.stack([forest.features[members], forest.compared[members]], 1)
            distinct, own = np.unique(pairs, axis=0, return_inverse=True)
            chosen = op.Gather(x, distinct[:, 0].astype(np.int64), axis=1)
            part = op.Equal(chosen, distinct[:, 1])
            part = op.Or(part, op.IsNaN(chosen)) if kind == forests.EQUAL_OR_MISSING else part
            parts.append(op.cast(part, op.dtype(x)))
            indices[members], start = start + own.ravel(), start + len(distinct)
            continue
        if kind == forests.MISSING:
            part = op.cast(is_missing, op.dtype(x))
        else:
            signed = op.Neg(x) if kind & forests.NEGATED else x
            part = op.Where(is_missing, largest if kind & forests.MISSING_IS_GREATER else -largest, signed)
        parts.append(op.slice(part, 1, 0, forest.width))
        indices[members], start = start + forest.features[members], start + forest.width
    return op.concat(parts, 1), indices


def _by_matrices(op: Builder, columns: Value, indices: Array, forest: Forest) -> Value:
    """Every test is made, and a matrix of the paths finds the leaves. It needs no computed index."""
    is_leaf = forest.children == np.arange(len(indices))
    tests, leaves = np.flatnonzero(~is_leaf), np.flatnonzero(is_leaf)
    require(0 < len(tests) * len(indices) <= _MATRIX_ELEMENTS, "it is too large for a matrix of its paths")
    paths = np.zeros((len(indices), len(tests)), np.float32)
    for column, test in enumerate(tests):
        for side in (0, 1):
            paths[forest.children[test] + side] = paths[test]
            paths[forest.children[test] + side, column] = 2 * side - 1
    passed = op.cast(op.Greater(op.Gather(columns, indices[tests], axis=1), forest.thresholds[tests]), dtypes.FLOAT)
    is_reached = op.Greater(op.MatMul(passed, paths[leaves].T), (paths[leaves] > 0).sum(1) - 0.5)
    return op.MatMul(op.cast(is_reached, op.dtype(columns)), forest.table()[leaves])


def _totals(op: Builder, node: Node, forest: Forest, aggregate: str, form: str) -> Value:
    dtype = dtypes.DOUBLE if op.dtype(node.inputs[0]) == dtypes.DOUBLE else dtypes.FLOAT
    columns, indices = _columns(op, scores.rows_of(op, node, dtype), forest)
    if form == "matrices":
        require(aggregate in ("SUM", "AVERAGE"))
        total = _by_matrices(op, columns, indices, forest)
        return op.Div(total, forest.trees) if aggregate == "AVERAGE" else total
    trees = slice(forest.trees)
    tested = op.Gather(columns, indices[trees], axis=1)
    at = op.Add(op.cast(op.Greater(tested, forest.thresholds[trees]), dtypes.INT32), forest.children[trees])
    column_table, child_table = (op.constant(table, dtypes.INT32) for table in (indices, forest.children))
    threshold_table = op.constant(forest.thresholds, dtype)
    for _ in range(forest.depth - 1):
        tested = op.GatherElements(columns, op.Gather(column_table, at), axis=1)
        at = op.Add(
            op.Gather(child_table, at), op.cast(op.Greater(tested, op.Gather(threshold_table, at)), dtypes.INT32)
        )
    if aggregate in ("MIN", "MAX"):
        unset = np.finfo(dtypes.to_numpy(dtype)).max * (1 if aggregate == "MIN" else -1)
        best = op.reduce(aggregate.title(), op.Gather(op.constant(forest.table(unset), dtype), at), [1], keep=False)
        return op.Where(op.Equal(best, unset), 0, best)
    if (shares := forest.target_of_each_tree()) is not None:
        total = op.MatMul(op.Gather(op.constant(forest.weight_of_each_node(), dtype), at), shares)
    else:
        total = op.reduce("Sum", op.Gather(op.constant(forest.table(), dtype), at), [1], keep=False)
    return op.Div(total, forest.trees) if aggregate == "AVERAGE" else total


@lowering("TreeEnsembleRegressor TreeEnsemble", schemas.ML, variants=_FORMS)
def tree_regressor(op: Builder, node: Node, form: str) -> Value:
    """A tree ensemble becomes Gathers and comparisons, for each level of its trees, or else products of matrices.

    example: (float[n,2] x) => (y) { y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_treeids = [0, 0, 0],
        nodes_nodeids = [0, 1, 2], nodes_featureids = [1, 0, 0], nodes_values = [0.5, 0.0, 0.0], nodes_modes =
        ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0],
        target_treeids = [0, 0], target_nodeids = [1, 2], target_ids = [0, 0], target_weights = [3.0, 5.0]>(x) }
    """
    aggregate = node.attr("aggregate_function")
    aggregate = ("AVERAGE", "SUM", "MIN", "MAX")[aggregate] if isinstance(aggregate, int) else aggregate
    total = _totals(op, node, forests.read(node, node.attr("n_targets", 1)), aggregate, form)
    total = op.Add(total, base) if (base := scores.numbers(node, "base_values")).size else total
    is_kept = (
        node.op == "TreeEnsemble"
        or node.attr("n_targets", 1) > 1
        or scores.transform_of(node) in ("PROBIT", "LOGISTIC")
    )
    return op.cast(scores.transformed(op, node, total) if is_kept else total, op.dtype(node.outputs[0]))


@lowering("TreeEnsembleClassifier", schemas.ML, variants=_FORMS)
def tree_classifier(op: Builder, node: Node, form: str) -> list[Value]:
    """The same for a classifier. With two classes and one score, the other score follows from it.

    example: (float[n,2] x) => (label, y) { label, y = ai.onnx.ml.TreeEnsembleClassifier<classlabels_int64s = [4, 7,
        9], nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [1, 0, 0], nodes_values = [0.5,
        0.0, 0.0], nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_truenodeids = [1, 0, 0], nodes_falsenodeids =
        [2, 0, 0], class_treeids = [0, 0], class_nodeids = [1, 2], class_ids = [0, 2], class_weights = [1.0,
        1.0]>(x) }
    """
    labels, base = scores.class_labels(node), scores.numbers(node, "base_values")
    forest = forests.read(node, len(labels))
    total, scored = _totals(op, node, forest, "SUM", form), np.unique(forest.targets)
    if len(labels) != 2 or len(scored) == 2:
        total = op.Add(total, base) if base.size else total
        return [scores.chosen_label(op, labels, total), op.cast(scores.transformed(op, node, total), dtypes.FLOAT)]
    require(scores.transform_of(node) != "PROBIT")
    score = op.slice(total, 1, int(scored[0]), int(scored[0]) + 1)
    score = op.Add(score, base[-1]) if base.size else score
    is_share = bool((forest.weights >= 0).all())
    label = scores.binary_label(op, labels, score, 0.5 if is_share else 0)
    if scores.transform_of(node) == "LOGISTIC":
        return [label, op.cast(op.Sigmoid(op.concat([op.Neg(score), score], 1)), dtypes.FLOAT)]
    return [label, op.cast(op.concat([op.Sub(1, score) if is_share else op.Neg(score), score], 1), dtypes.FLOAT)]
