"""The values that attributes may have. The schemas state them in prose only."""

from __future__ import annotations

from ..graph.view import Fault, Node

_RECURRENT, _SCATTERS = "RNN GRU LSTM", "ScatterElements ScatterND"
_WINDOWED = "Conv ConvTranspose ConvInteger QLinearConv MaxPool AveragePool LpPool"
_SCORED = "LinearClassifier LinearRegressor SVMClassifier SVMRegressor TreeEnsembleClassifier TreeEnsembleRegressor"
_FUNCTIONS = "Relu Tanh Sigmoid Affine LeakyRelu ThresholdedRelu ScaledTanh HardSigmoid Elu Softsign Softplus"
_TRANSFORMS = "half_pixel pytorch_half_pixel align_corners asymmetric tf_half_pixel_for_nn tf_crop_and_resize"

# Operators, attribute, the opset from which the row holds, and the choices. A later row replaces an earlier one.
_ROWS = [
    (_WINDOWED, "auto_pad", 1, "NOTSET SAME_UPPER SAME_LOWER VALID"),
    (_RECURRENT, "direction", 1, "forward reverse bidirectional"),
    (_RECURRENT, "activations", 1, f"{_FUNCTIONS} {_FUNCTIONS.lower()}"),
    ("Pad", "mode", 1, "constant reflect edge wrap"),
    ("Upsample Resize", "mode", 7, "nearest linear cubic"),
    ("Resize", "coordinate_transformation_mode", 11, f"{_TRANSFORMS} half_pixel_symmetric"),
    ("Resize", "nearest_mode", 11, "round_prefer_floor round_prefer_ceil floor ceil"),
    ("Resize", "keep_aspect_ratio_policy", 18, "stretch not_larger not_smaller"),
    ("GridSample", "mode", 16, "bilinear nearest bicubic"),
    ("GridSample", "mode", 20, "linear nearest cubic"),
    ("GridSample", "padding_mode", 16, "zeros border reflection"),
    ("RoiAlign", "mode", 10, "avg max"),
    ("RoiAlign", "coordinate_transformation_mode", 16, "half_pixel output_half_pixel"),
    ("DepthToSpace", "mode", 11, "DCR CRD"),
    (_SCATTERS, "reduction", 16, "none add mul max min mean"),
    ("BitShift", "direction", 11, "LEFT RIGHT"),
    ("Gelu", "approximate", 20, "none tanh"),
    ("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", "reduction", 12, "none sum mean"),
    ("TensorScatter", "mode", 24, "linear circular"),
    ("StringNormalizer", "case_change_action", 10, "LOWER UPPER NONE"),
    ("TfIdfVectorizer", "mode", 9, "TF IDF TFIDF"),
    (_SCORED, "post_transform", 1, "NONE SOFTMAX LOGISTIC SOFTMAX_ZERO PROBIT"),
    ("SVMClassifier SVMRegressor", "kernel_type", 1, "LINEAR POLY RBF SIGMOID"),
    ("TreeEnsembleRegressor", "aggregate_function", 1, "AVERAGE SUM MIN MAX"),
    ("Normalizer", "norm", 1, "MAX L1 L2"),
]
_CHOICES: dict[tuple[str, str], list[tuple[int, tuple[str, ...]]]] = {}
for _ops, _name, _since, _choices in _ROWS:
    for _op in _ops.split():
        _CHOICES.setdefault((_op, _name), []).append((_since, tuple(_choices.split())))

PER_AXIS = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 1, "pads": 2}
"""How many entries each of a window's attributes has for a spatial axis."""

_POSITIVE = frozenset(
    {"kernel_shape", "strides", "dilations", "group", "blocksize", "num_groups", "hidden_size", "size"}
)


def choices(node: Node, name: str) -> tuple[str, ...]:
    """Empty where any text is allowed."""
    rows = _CHOICES.get((node.op, name), ())
    return next((texts for since, texts in reversed(rows) if since <= node.opset), ())


def spatial_rank(node: Node) -> int | None:
    """Of an operator that moves a window. A weight tells it best."""
    if node.schema is None or "kernel_shape" not in node.schema.attributes:
        return None
    weight = node.input("W") or node.input("w")
    if weight is not None:
        return weight.fact.rank and weight.fact.rank - 2
    kernel = node.attr("kernel_shape")
    return len(kernel) if isinstance(kernel, tuple) and kernel else None


def fault(node: Node) -> Fault | None:
    checked = (name for name in node.attrs if (node.op, name) in _CHOICES or name in PER_AXIS or name in _POSITIVE)
    return next(filter(None, (_fault_of(node, name) for name in checked)), None)


def _fault_of(node: Node, name: str) -> Fault | None:
    value = node.attr(name)
    items = value if isinstance(value, tuple) else () if value in (None, "") else (value,)
    allowed = choices(node, name)
    if allowed and (wrong := next((item for item in items if item not in allowed), None)) is not None:
        return Fault("form", f"its {name} is {wrong!r}, and must be one of {', '.join(allowed[:11])}")
    if name in _POSITIVE and any(isinstance(item, int) and item < 1 for item in items):
        return Fault("form", f"its {name} is {list(items)}, and must be positive")
    rank = spatial_rank(node) if name in PER_AXIS and items else None
    if rank and len(items) != rank * PER_AXIS[name] and _has_rank(node, rank + 2):
        return Fault("form", f"its {name} has {len(items)} entries, and must have {rank * PER_AXIS[name]}")
    return None


def _has_rank(node: Node, rank: int) -> bool:
    """Where the input disagrees with the window too, the fault is one of ranks."""
    return node.inputs[0].fact.rank in (None, rank)
