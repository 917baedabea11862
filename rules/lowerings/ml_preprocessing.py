"""The scalers, imputers and encoders of `ai.onnx.ml`."""

from __future__ import annotations

import math

import numpy as np

from fixer.plugin import Array, Builder, Node, Phase, Value, dtypes, known, lowering, require, schemas

from ..scores import numbers


@lowering("Scaler Binarizer Normalizer", schemas.ML)
def scaler_formula(op: Builder, node: Node) -> Value:
    """Scaler, Binarizer and Normalizer become arithmetic.

    example: (float[n,2] x) => (y) { y = ai.onnx.ml.Scaler<offset = [1.0, 2.0], scale = [3.0, 0.5]>(x) }
    """
    x = node.inputs[0]
    if node.op == "Binarizer":
        threshold = node.attr("threshold")
        return op.cast(op.Greater(x, threshold if op.dtype(x) in dtypes.FLOATS else math.floor(threshold)), op.dtype(x))
    if node.op == "Scaler":
        x = x if op.dtype(x) == dtypes.DOUBLE else op.cast(x, dtypes.FLOAT)
        x = op.Sub(x, node.attr("offset")) if node.attr("offset") else x
        return op.cast(op.Mul(x, node.attr("scale")) if node.attr("scale") else x, dtypes.FLOAT)
    x = op.cast(x, dtypes.FLOAT)
    norm = op.reduce({"MAX": "Max"}.get(node.attr("norm"), node.attr("norm")), x, [-1])
    return op.Div(x, op.Where(op.Equal(norm, 0), 1, norm))


@lowering("Imputer", schemas.ML)
def imputer_by_where(op: Builder, node: Node) -> Value:
    """Imputer becomes a comparison and a Where.

    example: (int64[n,2] x) => (y) { y = ai.onnx.ml.Imputer<imputed_value_int64s = [8, 9], replaced_value_int64 =
        1>(x) }
    """
    x = node.inputs[0]
    kind = "float" if op.dtype(x) in dtypes.FLOATS else "int64"
    replaced, imputed = node.attr(f"replaced_value_{kind}"), known(node.attr(f"imputed_value_{kind}s"), "the filling")
    return op.Where(op.IsNaN(x) if math.isnan(replaced) else op.Equal(x, replaced), imputed, x)


@lowering("ArrayFeatureExtractor", schemas.ML)
def features_by_gather(op: Builder, node: Node) -> Value:
    """ArrayFeatureExtractor becomes a Gather along the last axis.

    example: (float[n,4] x) => (y) <int64[2] i = {3, 0}> { y = ai.onnx.ml.ArrayFeatureExtractor(x, i) }
    """
    x, indices = node.inputs
    flat = op.Reshape(indices, [-1]) if indices.constant is None else op.constant(indices.constant.ravel())
    taken = op.Gather(x, indices if indices.fact.rank == 1 else flat, axis=op.rank(x) - 1)
    return op.unsqueeze(taken, [0] * (op.rank(x) == 1))


@lowering("FeatureVectorizer", schemas.ML)
def features_by_concat(op: Builder, node: Node) -> Value:
    """FeatureVectorizer cuts or pads each input to its width, and joins them.

    example: (float[n,2] a, float[n,3] b) => (y) { y = ai.onnx.ml.FeatureVectorizer<inputdimensions = [2, 3]>(a, b)
        }
    """
    parts = []
    for value, width in zip(node.inputs, known(node.attr("inputdimensions"), "the widths")):
        rows = op.Flatten(op.cast(value, dtypes.FLOAT), axis=int(op.rank(value) > 1))
        lacking = width - op.static(rows, 1)
        parts.append(op.Pad(rows, [0, 0, 0, lacking]) if lacking > 0 else op.slice(rows, 1, 0, width))
    return op.concat(parts, 1)


def _matches(op: Builder, x: Value, keys: Array) -> Value:
    """Ones and zeros along a new last axis, with a place for each key."""
    column = op.Unsqueeze(x, [-1])
    hits = op.node("Equal", column, op.like(x, keys), opset=19 if keys.dtype == object else 0)
    if keys.dtype.kind == "f" and np.isnan(keys).any():
        hits = op.Or(hits, op.And(op.IsNaN(column), np.isnan(keys)))
    return op.cast(hits, dtypes.FLOAT)


@lowering("OneHotEncoder", schemas.ML)
def categories_by_comparison(op: Builder, node: Node) -> Value:
    """OneHotEncoder compares with every category. An unknown one gives zeros, also where the node would stop.

    example: (int64[n] x) => (y) { y = ai.onnx.ml.OneHotEncoder<cats_int64s = [0, 2]>(x) }
    """
    x = node.inputs[0]
    if op.dtype(x) == dtypes.STRING:
        return _matches(op, x, numbers(node, "cats_strings", object))
    return _matches(op, op.cast(x, dtypes.INT64), numbers(node, "cats_int64s", np.int64))


def _listed(node: Node, role: str, dtype: int) -> Array:
    """The keys, the values or the default, under whichever name this operator and version has them."""
    kind, numpy_type = dtypes.name(dtype), dtypes.to_numpy(dtype)
    if role == "default":
        names = ["default_tensor", f"default_{kind}"]
    else:
        names = [f"{role}_tensor", f"{role}_{kind}s", f"cats_{kind}s", *["classes_strings"] * (kind == "string")]
    found = next((numbers(node, name, numpy_type) for name in names if node.attr(name) is not None), None)
    if found is None and role == "default":
        return np.array([-0.0 if dtype in dtypes.FLOATS else -1], numpy_type)
    return np.arange(len(node.attr("classes_strings", ()))) if found is None else found.ravel()


@lowering("LabelEncoder CategoryMapper", schemas.ML)
def lookup_by_comparison(op: Builder, node: Node) -> Value:
    """LabelEncoder and CategoryMapper find the key by comparison, and gather its value.

    example: (int64[n] x) => (y) { y = ai.onnx.ml.LabelEncoder<keys_int64s = [0, 2], values_floats = [5.0, 7.0],
        default_float = -1.0>(x) }
    """
    x, dtype = node.inputs[0], op.dtype(node.outputs[0])
    keys, values = _listed(node, "keys", op.dtype(x)), _listed(node, "values", dtype)
    require(len(keys) == len(values) > 0)
    # The last of equal keys counts, and 0 stands for none.
    found = op.ReduceMax(op.Mul(_matches(op, x, keys), np.arange(1, len(keys) + 1)), axes=[-1], keepdims=0)
    return op.Gather(
        op.constant(np.concatenate([_listed(node, "default", dtype), values])), op.cast(found, dtypes.INT64)
    )


@lowering("ArrayFeatureExtractor", schemas.ML, order=Phase.SPECIFIC)
def feature_index(op: Builder, node: Node) -> list[Value]:
    """The scalar index that skl2onnx writes for a calibrated classifier becomes a vector.

    example: (float[n,4] x) => (y) <int64 i = {1}> { y = ai.onnx.ml.ArrayFeatureExtractor(x, i) }
    """
    x, index = node.inputs
    require(op.rank(index) == 0)
    return op.copy(node, [x, op.unsqueeze(index, [0]) if index.constant is None else op.constant(index.constant[None])])
