"""Estimates the time of a run from its kernels and their sizes. No clock is read, so the answer never varies.

The rates are nanoseconds on one core of an x86 with VNNI; `benchmarks/mending.py` holds the estimates against runs.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from .draft import DEQUANTIZE, QUANTIZE, attribute
from .quantizers import UINT8, bits_of
from .traces import Step


@dataclass(frozen=True)
class _Rate:
    product: float
    """For one multiplication and addition."""
    weight: float
    """For reading one weight, once in a run."""


_FLOAT = _Rate(0.0185, 0.05)
_UNBLOCKED_CONV = _Rate(0.023, 0.05)
_SIGNED, _UNSIGNED = _Rate(0.0052, 0.018), _Rate(0.0127, 0.018)
_SIGNED_CONV_INTEGER, _UNSIGNED_CONV_INTEGER = _Rate(0.065, 0.05), _Rate(0.0135, 0.3)
_INTEGER_BLOCKS = {4: _Rate(0.017, 0.015), 8: _Rate(0.0142, 0.015)}
_FLOAT_BLOCKS = {4: _Rate(0.0185, 0.1), 8: _Rate(0.0185, 3.0)}
# A depthwise convolution reuses nothing that it has read.
_DEPTHWISE = {
    _FLOAT: 0.045,
    _UNBLOCKED_CONV: 0.3,
    _SIGNED: 0.04,
    _UNSIGNED: 0.07,
    _SIGNED_CONV_INTEGER: 1.7,
    _UNSIGNED_CONV_INTEGER: 0.5,
}
_CALL = 300.0
_ELEMENT, _SLOW_ELEMENT = 0.3, 3.0
_ELEMENTS = {
    **dict.fromkeys(("Flatten", "Identity", "Reshape", "Shape", "Size", "Squeeze", "Unsqueeze"), 0.0),
    **dict.fromkeys(("If", "Loop", "Scan"), 0.0),
    **dict.fromkeys((QUANTIZE, "Erf", "Gelu", "BiasGelu", "FastGelu", "LayerNormalization", "Sigmoid", "Tanh"), 0.6),
    **dict.fromkeys(("Softmax", "QLinearSoftmax", "SkipLayerNormalization", "Where"), 1.5),
}
_PICKING = ("Gather", "GatherBlockQuantized", "GatherElements", "GatherND", "Slice")
_CONVS = ("Conv", "ConvInteger", "ConvTranspose", "FusedConv", "NhwcFusedConv", "QLinearConv")
_WITH_WEIGHTS = ("Attention", "DynamicQuantizeLSTM", "Einsum", "GRU", "LSTM", "QAttention", "RNN")

# Of a product's time in float, what it loses when its input, and then its weight, no longer has 8 bits.
LOST_WITH_THE_INPUT = (_INTEGER_BLOCKS[8].product - _SIGNED.product) / _FLOAT.product
LOST_WITH_THE_WEIGHT = (_FLOAT.product - _INTEGER_BLOCKS[8].product) / _FLOAT.product


@dataclass(frozen=True)
class Time:
    """In seconds."""

    fixed: float
    of_a_row: float

    def at(self, rows: int) -> float:
        return self.fixed + rows * self.of_a_row

    def over(self, other: Time, rows: int) -> float:
        """Samples may be run one by one or as they were given, so the worse of the two counts."""
        return max(self.at(count) / other.at(count) for count in (1, rows))


def estimate(steps: Iterable[Step]) -> Time | None:
    """None where nothing was traced."""
    fixed = of_a_row = 0.0
    same_in_each_run: set[str] = set()
    for step in steps:
        once, each = _nanoseconds(step)
        inputs = [(place, name) for place, name in enumerate(step.node.input) if name]
        if inputs and all(place in step.constants or name in same_in_each_run for place, name in inputs):
            same_in_each_run.update(step.node.output)
            once, each = once + each, 0
        fixed, of_a_row = fixed + _CALL + once, of_a_row + each
    return Time(fixed / 1e9, of_a_row / 1e9) if fixed else None


def dequantized_weights(steps: Iterable[Step]) -> set[str]:
    """Those that no kernel has taken in, and that are therefore computed in every run."""
    return {step.node.output[0] for step in steps if step.node.op_type == DEQUANTIZE and 0 in step.constants}


def seconds_in_float(step: Step) -> float:
    """Of a product's arithmetic."""
    return _FLOAT.product * _size(step)[0] / 1e9


def _nanoseconds(step: Step) -> tuple[float, float]:
    """What a step takes in any run, and what grows with the batch."""
    op, read = step.node.op_type, math.prod(step.inputs[0]) if step.inputs else 0
    products, weights = _size(step)
    if not products:
        count = step.elements if op in _PICKING else max(step.elements, read)
        return 0, count * (_SLOW_ELEMENT if _has_no_vector_kernel(step) else _ELEMENTS.get(op, _ELEMENT))
    rate = _rate(step)
    is_depthwise = op in _CONVS and attribute(step.node, "group", 1) > 1 and _weight_shape(step)[1:2] == (1,)
    each = products * (_DEPTHWISE[rate] if is_depthwise else rate.product)
    if op.startswith("Dynamic") or op == "MatMulNBits":
        each += read * _ELEMENT
    if op in _CONVS and not step.constants.keys() & {1, 3}:
        # It is packed anew in each run.
        return weights * (rate.weight + _ELEMENT), each
    return weights * rate.weight, each


def _has_no_vector_kernel(step: Step) -> bool:
    """Quantizing is slow where the scale changes from one element to the next, and for packed types."""
    if step.node.op_type not in (QUANTIZE, DEQUANTIZE) or len(step.inputs) < 2:
        return False
    if any(0 < bits_of(tensor.data_type) < 8 for tensor in step.constants.values()):
        return True
    shape, axis = step.inputs[0], attribute(step.node, "axis", 1)
    return math.prod(step.inputs[1]) > 1 and math.prod(shape[axis % len(shape) + 1 :]) == 1


def _weight(step: Step) -> int:
    """Its place among the inputs."""
    return 3 if step.node.op_type.startswith(("QLinear", "QGemm")) else 1


def _weight_shape(step: Step) -> tuple[int, ...]:
    place = _weight(step)
    if place in step.constants:
        return tuple(step.constants[place].dims)
    return step.inputs[place] if place < len(step.inputs) else ()


def _size(step: Step) -> tuple[int, int]:
    """Its multiplications and its weights. None of either, unless it is a product."""
    op = step.node.op_type
    if not step.inputs or not step.inputs[0] or not step.outputs:
        return 0, 0
    data, result, shape = step.inputs[0], math.prod(step.outputs[0]), _weight_shape(step)
    if op in _CONVS:
        return (math.prod(data) if op == "ConvTranspose" else result) * math.prod(shape[1:]), math.prod(shape)
    if "MatMul" in op or "Gemm" in op:
        depth = data[-2] if attribute(step.node, "transA") and len(data) > 1 else data[-1]
        is_weight = op == "MatMulNBits" or len(shape) == 2
        return result * depth, depth * math.prod(step.outputs[0][-1:]) if is_weight else 0
    if op in _WITH_WEIGHTS:
        weights = sum(math.prod(tensor.dims) for tensor in step.constants.values() if len(tensor.dims) > 1)
        return math.prod(data[:-1]) * weights, weights
    return 0, 0


def _rate(step: Step) -> _Rate:
    node = step.node
    if node.op_type == "MatMulNBits":
        rates = _INTEGER_BLOCKS if attribute(node, "accuracy_level") == 4 else _FLOAT_BLOCKS
        return rates[4 if attribute(node, "bits", 4) == 4 else 8]
    weight = step.constants.get(_weight(step))
    is_signed = weight is not None and weight.data_type != UINT8
    if node.op_type == "ConvInteger":
        return _SIGNED_CONV_INTEGER if is_signed else _UNSIGNED_CONV_INTEGER
    if node.op_type.startswith(("Q", "Dynamic")) or "Integer" in node.op_type:
        return _SIGNED if is_signed else _UNSIGNED
    return _UNBLOCKED_CONV if node.op_type in _CONVS and not node.domain.endswith("nchwc") else _FLOAT
