"""How closely two runs of a whole model must agree."""

from __future__ import annotations

from ..graph import dtypes
from ..graph.view import Model, Node
from ..options import Options
from .compare import Tolerance

QUANTIZING = frozenset(
    """QuantizeLinear DynamicQuantizeLinear QLinearConv QLinearMatMul QLinearAdd QLinearMul QLinearSigmoid
    QLinearSoftmax QLinearLeakyRelu QLinearConcat QLinearWhere QLinearAveragePool QLinearGlobalAveragePool
    QLinearReduceMean QGemm QAttention DynamicQuantizeMatMul DynamicQuantizeLSTM""".split()  # noqa: SIM905
)
_DEQUANTIZING = frozenset({"DequantizeLinear", "MatMulInteger", "ConvInteger", "MatMulIntegerToFloat"})
_PACKED = frozenset({"MatMulNBits", "MatMulBnb4", "GatherBlockQuantized"})
_BY_BITS = {8: Tolerance(0.75, overall=0.1), 4: Tolerance(2.0, overall=0.3)}
REQUANTIZED = Tolerance(0.15, overall=0.02)


def quantized_bits(node: Node) -> int | None:
    """8 or 4 for a node that works on quantized values."""
    if node.op in _PACKED:
        return 8 if node.attr("bits") == 8 else 4
    if node.op not in QUANTIZING and node.op not in _DEQUANTIZING:
        return None
    names = [dtypes.name(value.fact.dtype) for value in (*node.inputs, *node.outputs)]
    return 4 if any(name.endswith(("int4", "int2", "e2m1")) for name in names) else 8


def float_types(model: Model) -> set[int]:
    return {value.fact.dtype for node in model.nodes() for value in (*node.inputs, *node.outputs)} & dtypes.FLOATS


def between_runs(model: Model, *, same_kernels: bool, in_float32: bool = False) -> Tolerance:
    """For two runs that should compute the same. Other kernels round otherwise, and may then quantize otherwise.

    `calls` also has the operators that lowerings have replaced.
    """
    if not same_kernels and not QUANTIZING.isdisjoint(op for _, op, _ in model.calls):
        return REQUANTIZED
    return Tolerance.of(float_types(model) | ({dtypes.FLOAT} if in_float32 else set()), same_runtime=same_kernels)


def against_source(model: Model) -> Tolerance:
    """For a model and the one that it was exported or converted from. The coarsest type decides."""
    bits = min(filter(None, map(quantized_bits, model.nodes())), default=None)
    return _BY_BITS[bits] if bits else Tolerance.of(float_types(model), same_runtime=False)


def chosen(options: Options, usual: Tolerance) -> Tolerance:
    return usual if options.tolerance is None else Tolerance(options.tolerance)
