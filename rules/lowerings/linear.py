"""Matrix products and Einsum."""

from __future__ import annotations

import functools
import string

import numpy as np
from onnx import numpy_helper

from fixer.plugin import Builder, Form, Node, Phase, Size, Value, dtypes, known, lowering, require, step_down

from .. import einsum

Term = tuple[Value, str]
# Stand-ins for the axes under an ellipsis, which no equation can hold.
_SPARE_LABELS = string.digits + "αβγδεζηθικλμ"
_EXPANDED_DETERMINANT = 16


def _terms(op: Builder, node: Node) -> tuple[list[Term], str]:
    """Each operand with a label for every axis, and the labels of the result."""
    texts, result = einsum.sides(node)
    hidden = [op.rank(value) - len(text.replace("...", "")) for value, text in zip(node.inputs, texts)]
    spare = _SPARE_LABELS[: max(hidden)]
    terms = [(v, t.replace("...", spare[len(spare) - count :])) for v, t, count in zip(node.inputs, texts, hidden)]
    return terms, result.replace("...", spare)


def _diagonal(op: Builder, value: Value, labels: str) -> Term:
    while repeated := next((label for label in labels if labels.count(label) > 1), None):
        pair = [labels.index(repeated), labels.rindex(repeated)]
        others, sizes = [axis for axis in range(len(labels)) if axis not in pair], op.sizes(value)
        side = sizes[pair[0]]
        flat = op.reshape(op.transpose(value, others + pair), [*(sizes[a] for a in others), op.product([side, side])])
        indices = op.Mul(op.arange(side), side + 1 if isinstance(side, int) else op.Add(side, 1))
        value, labels = op.Gather(flat, indices, axis=len(others)), "".join(labels[a] for a in others) + repeated
    return value, labels


def _summed(op: Builder, term: Term, needed: str) -> Term:
    value, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return op.reduce("Sum", value, axes, keep=False), "".join(label for label in labels if label in needed)


def _aligned(op: Builder, term: Term, order: str) -> Value:
    value, labels = term
    moved = op.transpose(value, [labels.index(label) for label in order if label in labels])
    return op.unsqueeze(moved, [axis for axis, label in enumerate(order) if label not in labels])


def _contracted(op: Builder, left: Term, right: Term, needed: str) -> Term:
    left, right = _summed(op, left, needed + right[1]), _summed(op, right, needed + left[1])
    shared = [label for label in left[1] if label in right[1]]
    batch, inner = ("".join(label for label in shared if (label in needed) == kept) for kept in (True, False))
    rows, columns = ("".join(label for label in side[1] if label not in shared) for side in (left, right))
    extents = [[op.shape(value)[labels.index(label)] == 1 for label in inner] for value, labels in (left, right)]
    if not inner or extents[0] != extents[1]:
        order = batch + rows + columns + inner
        return _summed(op, (op.Mul(_aligned(op, left, order), _aligned(op, right, order)), order), needed)

    def sizes(term: Term, labels: str) -> list[Size]:
        return [op.size(term[0], term[1].index(label)) for label in labels]

    def matrices(term: Term, first: str, second: str) -> Value:
        if len(first) <= 1 and len(second) <= 1:
            return _aligned(op, term, batch + (first or "<") + (second or ">"))
        sides = [op.product(sizes(term, first)), op.product(sizes(term, second))]
        return op.reshape(_aligned(op, term, batch + first + second), [*sizes(term, batch), *sides])

    product = op.MatMul(matrices(left, rows, inner), matrices(right, inner, columns))
    if len(rows) <= 1 and len(columns) <= 1:
        return op.squeeze(product, [-2] * (not rows) + [-1] * (not columns)), batch + rows + columns
    whole = [*op.sizes(product)[: len(batch)], *sizes(left, rows), *sizes(right, columns)]
    return op.reshape(product, whole), batch + rows + columns


@lowering("Einsum")
def einsum_by_products(op: Builder, node: Node) -> Value:
    """Any Einsum becomes Transposes, MatMuls and sums, one pair of operands at a time.

    example: (float[n,3,4] a, float[n,2,4] b) => (y) { y = Einsum<equation = "bik,bjk->bji">(a, b) }
    """
    terms, result = _terms(op, node)
    current, *others = (_diagonal(op, *term) for term in terms)
    for index, term in enumerate(others):
        current = _contracted(op, current, term, result + "".join(labels for _, labels in others[index + 1 :]))
    return _aligned(op, _summed(op, current, result), result)


def _as_matrices(op: Builder, node: Node) -> tuple[Value, Value, list[int]]:
    """The operands with two axes at least, and the axes that this adds to their product."""
    left, right = node.inputs
    added = [-2] * (op.rank(left) == 1) + [-1] * (op.rank(right) == 1)
    return op.unsqueeze(left, [0] * (-2 in added)), op.unsqueeze(right, [1] * (-1 in added)), added


@lowering("MatMul")
def product_before_fill(op: Builder, node: Node) -> Value:
    """Rows that an Expand or a ConstantOfShape repeats, such as a first state of zeros, are multiplied only once.

    example: (float[n,3,4] x, float[4] row, float[4,2] w) => (y) { s = Shape(x) f = Expand(row, s) y = MatMul(f, w)
        }
    """
    left, right = node.inputs
    fill = known(left.producer, "what makes its rows")
    require(fill.is_op("Expand", "ConstantOfShape") and op.rank(left) > 1 and op.rank(right) > 1)
    known(fill.inputs[-1].fact.value, "the shape that its rows fill")
    number = numpy_helper.to_array(fill.attrs["value"]).item() if "value" in fill.attrs else 0
    rows = fill.inputs[0] if fill.op == "Expand" else op.like(left, number)
    require(op.shape(rows)[:-1] != op.shape(left)[:-1])
    *batch, inner = op.sizes(left)
    return op.Expand(op.MatMul(op.Expand(rows, op.vector([1, inner])), right), op.vector([*batch, 1]))


@lowering("MatMul")
def matmul_of_equal_ranks(op: Builder, node: Node) -> Value:
    """A vector becomes a matrix, and both operands of a MatMul get the same batch axes.

    example: (float[n,3,4] a, float[4] b) => (y) { y = MatMul(a, b) }
    """
    left, right, added = _as_matrices(op, node)
    require(added or op.shape(left)[:-2] != op.shape(right)[:-2])
    if op.rank(right) == 2 < op.rank(left):
        *batch, inner = op.sizes(left)
        flat = op.MatMul(op.reshape(left, [op.product(batch), inner]), right)
        return op.squeeze(op.reshape(flat, [*batch, op.size(right, 1)]), added)
    if op.shape(left)[:-2] != op.shape(right)[:-2]:
        left = op.Expand(left, op.vector([*op.sizes(right)[:-2], 1, 1]))
        right = op.Expand(right, op.vector([*op.sizes(left)[:-2], 1, 1]))
    return op.squeeze(op.MatMul(left, right), added)


@lowering("MatMul")
def matmul_by_sums(op: Builder, node: Node) -> Value:
    """A MatMul in a type that the target multiplies only elementwise becomes Mul and ReduceSum.

    example: (int32[n,4] a, int32[4,2] b) => (y) { y = MatMul(a, b) }
    """
    require(op.dtype(node.inputs[0]) in dtypes.INTEGERS)
    left, right, added = _as_matrices(op, node)
    products = op.Mul(op.unsqueeze(left, [-1]), op.unsqueeze(right, [-3]))
    return op.squeeze(op.reduce("Sum", products, [-2], keep=False), added)


@lowering("Det")
def determinant_by_permutations(op: Builder, node: Node) -> Value:
    """The determinant of a small matrix is the product of its pivots, with the largest element of a column as each.

    A sum over its permutations would cancel where the entries share an offset.

    example: (float[n,3,3] x) => (y) { y = Det(x) }
    """
    x, side = node.inputs[0], op.static(node.inputs[0], -1)
    require(0 < side <= _EXPANDED_DETERMINANT, "the matrix is too large")
    dtype = op.dtype(x)
    rest = x if dtype == dtypes.DOUBLE else op.cast(x, dtypes.FLOAT)
    factors = []
    for size in range(side, 1, -1):
        largest = op.ArgMax(op.Abs(op.slice(rest, -1, 0, 1)), axis=op.rank(x) - 2)
        is_pivot = op.Equal(largest, np.arange(size)[:, None])
        row = op.reduce("Sum", op.Where(is_pivot, rest, 0), [-2])
        others = op.slice(op.Where(is_pivot, op.slice(rest, -2, 0, 1), rest), -2, 1)
        pivot = op.slice(row, -1, 0, 1)
        factors.append(op.Where(op.Equal(largest, 0), pivot, op.Neg(pivot)))
        shares = op.Div(op.slice(others, -1, 0, 1), op.Where(op.Equal(pivot, 0), 1, pivot))
        rest = op.slice(op.Sub(others, op.Mul(shares, row)), -1, 1)
    return op.cast(op.squeeze(functools.reduce(op.Mul, factors, rest), [-2, -1]), dtype)


@lowering("MatMul")
def outer_product(op: Builder, node: Node) -> Value:
    """A MatMul of a column and a row is a Mul.

    example: (float[n,1] a, float[1,4] b) => (y) { y = MatMul(a, b) }
    """
    left, right, added = _as_matrices(op, node)
    require(op.shape(left)[-1] == 1)
    return op.squeeze(op.Mul(left, right), added)


@lowering("MatMul")
def matmul_as_einsum(op: Builder, node: Node) -> Value:
    """A MatMul of doubles becomes an Einsum, which no optimizer fuses into a kernel that it lacks.

    example: (double[n,4] a, double[4,2] b) => (y) { y = MatMul(a, b) }
    """
    left, right, added = _as_matrices(op, node)
    require(op.dtype(left) == dtypes.DOUBLE and op.shape(left)[:-2] == op.shape(right)[:-2] and op.rank(left) < 9)
    batch = string.ascii_lowercase[: op.rank(left) - 2]
    return op.squeeze(op.Einsum(left, right, equation=f"{batch}xy,{batch}yz->{batch}xz"), added)


@step_down("Gemm", 29)
def _of_matrices_only(form: Form) -> None:
    require(all(value.fact.rank == 2 for value in form.node.inputs[:2]), "before opset 29 a Gemm takes matrices only")


@lowering("Einsum", order=Phase.SPECIFIC, cures=["Impossible to unify Val(1) with"])
def einsum_broadcast(op: Builder, node: Node) -> list[Value]:
    """An axis of size 1 that an Einsum broadcasts is squeezed, and loses its label.

    example: (float[1,4] a, float[n,4] b) => (y) { y = Einsum<equation = "jk,jk->j">(a, b) }
    """
    (terms, result), short = einsum.sides(node), einsum.broadcast_axes(node)
    require(any(short))
    kept = ["".join(label for label in term if label not in dropped) for term, dropped in zip(terms, short)]
    inputs = [op.squeeze(value, dropped.values()) for value, dropped in zip(node.inputs, short)]
    return op.copy(node, inputs, equation=f"{','.join(kept)}->{result}")
