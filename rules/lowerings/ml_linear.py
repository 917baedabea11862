"""Linear models and support vector machines."""

from __future__ import annotations

import itertools

import numpy as np

from fixer.plugin import Array, Builder, Node, Value, dtypes, lowering, require, schemas

from .. import scores
from ..scores import numbers

# libsvm allows 100 rounds of coupling. On random tables of up to 50 classes it stops within 6.
_COUPLING_ROUNDS = 8


@lowering("LinearRegressor LinearClassifier", schemas.ML)
def linear_model(op: Builder, node: Node) -> list[Value]:
    """A linear model becomes MatMul and Add.

    example: (float[n,2] x) => (y) { y = ai.onnx.ml.LinearRegressor<coefficients = [1.0, -2.0], intercepts =
        [0.5]>(x) }
    """
    intercepts, labels = numbers(node, "intercepts"), scores.class_labels(node)
    count = node.attr("targets") or len(intercepts) or len(labels)
    total = op.MatMul(scores.rows_of(op, node), numbers(node, "coefficients").reshape(count, -1).T)
    total = op.Add(total, intercepts) if intercepts.size else total
    if node.op == "LinearRegressor":
        return [scores.transformed(op, node, total) if count > 1 or scores.transform_of(node) == "PROBIT" else total]
    if count > 1:
        return [scores.chosen_label(op, labels, total), scores.transformed(op, node, total)]
    require(len(labels) == 2 and scores.transform_of(node) != "PROBIT")
    is_logistic = scores.transform_of(node) == "LOGISTIC"
    pair = op.Sigmoid(op.concat([op.Neg(total), total], 1)) if is_logistic else op.concat([op.Sub(1, total), total], 1)
    return [scores.binary_label(op, labels, total), pair]


def _kernel(op: Builder, node: Node, x: Value, vectors: Array) -> Value:
    gamma, shift, degree = node.attr("kernel_params") or (0, 0, 0)
    kind = node.attr("kernel_type")
    if kind == "RBF":
        # The differences are exact where the expanded square would cancel.
        differences = op.Sub(op.unsqueeze(x, [1]), vectors)
        return op.Exp(op.Mul(op.reduce("Sum", op.Mul(differences, differences), [2], keep=False), -gamma))
    products = op.MatMul(x, vectors.T)
    if kind == "LINEAR":
        return products
    line = op.Add(op.Mul(products, gamma), shift)
    return op.Tanh(line) if kind == "SIGMOID" else op.Pow(line, op.like(line, degree))


@lowering("SVMRegressor", schemas.ML)
def svm_regressor(op: Builder, node: Node) -> Value:
    """A support vector machine becomes its kernel and a MatMul.

    example: (float[n,2] x) => (y) { y = ai.onnx.ml.SVMRegressor<kernel_type = "RBF", kernel_params = [0.5, 0.0,
        3.0], n_supports = 2, support_vectors = [0.0, 1.0, 1.0, -1.0], coefficients = [1.0, -2.0], rho = [0.5]>(x) }
    """
    x, count = scores.rows_of(op, node), node.attr("n_supports")
    features = _kernel(op, node, x, numbers(node, "support_vectors").reshape(count, -1)) if count else x
    total = op.Add(op.MatMul(features, numbers(node, "coefficients")[: count or None, None]), node.attr("rho")[0])
    return op.Sub(op.Mul(op.cast(op.Greater(total, 0), dtypes.FLOAT), 2), 1) if node.attr("one_class") else total


@lowering("SVMClassifier", schemas.ML)
def svm_classifier(op: Builder, node: Node) -> list[Value]:
    """The same for a classifier: each pair of classes votes, and libsvm's coupling gives the probabilities.

    example: (float[n,2] x) => (label, y) { label, y = ai.onnx.ml.SVMClassifier<classlabels_ints = [4, 7],
        kernel_type = "LINEAR", kernel_params = [1.0, 0.0, 3.0], vectors_per_class = [1, 1], support_vectors = [0.0,
        1.0, 1.0, -1.0], coefficients = [1.0, -1.0], rho = [0.3]>(x) }
    """
    x, labels, counts = scores.rows_of(op, node), scores.class_labels(node), node.attr("vectors_per_class", ())
    if not sum(counts):
        require(len(labels) > 2)
        total = op.Add(op.MatMul(x, numbers(node, "coefficients").reshape(len(labels), -1).T), node.attr("rho")[0])
        return [scores.chosen_label(op, labels, total), scores.transformed(op, node, total)]
    owners = np.repeat(np.arange(len(counts)), counts)
    coefficients = numbers(node, "coefficients").reshape(-1, len(owners))
    pairs = list(itertools.combinations(range(len(labels)), 2))
    weights = np.stack([coefficients[j - 1] * (owners == i) + coefficients[i] * (owners == j) for i, j in pairs], 1)
    kernel = _kernel(op, node, x, numbers(node, "support_vectors").reshape(len(owners), -1))
    margins = op.Add(op.MatMul(kernel, weights), numbers(node, "rho")[: len(pairs)])
    firsts, seconds = (np.eye(len(labels))[list(side)] for side in zip(*pairs))
    votes = op.Add(op.MatMul(op.cast(op.Greater(margins, 0), dtypes.FLOAT), firsts - seconds), seconds.sum(0))
    if node.attr("prob_a"):
        line = op.Add(op.Mul(margins, -numbers(node, "prob_a")), -numbers(node, "prob_b"))
        margins = _coupled(op, op.Clip(op.Sigmoid(line), 1e-7, 1 - 1e-7), pairs, len(labels))
    elif len(labels) == 2:
        require(scores.transform_of(node) == "NONE")
        margins = op.concat([op.Neg(margins), margins], 1)
    return [scores.chosen_label(op, labels, votes), scores.transformed(op, node, margins)]


def _coupled(op: Builder, shares: Value, pairs: list[tuple[int, int]], count: int) -> Value:
    """The second method of Wu, Lin and Weng. A row that has met libsvm's bound takes no further step."""
    indices = np.full((count, count), 2 * len(pairs))
    for index, (i, j) in enumerate(pairs):
        indices[i, j], indices[j, i] = index, len(pairs) + index
    listed = op.concat([shares, op.Sub(1, shares), op.Mul(op.slice(shares, 1, 0, 1), 0)], 1)
    wins, losses = (op.Gather(listed, table, axis=1) for table in (indices, indices.T))
    diagonal = op.reduce("Sum", op.Mul(losses, losses), [2])
    matrix = op.Sub(op.Mul(diagonal, np.eye(count)), op.Mul(wins, losses))
    found = op.Add(op.Mul(diagonal, 0), 1 / count)

    def slopes(point: Value) -> Value:
        image = op.MatMul(matrix, point)
        return op.Sub(op.reduce("Sum", op.Mul(point, image), [1]), image)

    for _ in range(_COUPLING_ROUNDS):
        is_open = op.Greater(op.reduce("Max", op.Abs(slopes(found)), [1]), 0.005 / count)
        pace = op.Div(op.cast(is_open, dtypes.FLOAT), diagonal)
        for unit in np.eye(count)[:, :, None]:
            found = op.Add(found, op.Mul(op.Mul(slopes(found), pace), unit))
            found = op.Div(found, op.reduce("Sum", found, [1]))
    return op.squeeze(found, [2])
