"""What tract is known to reject or miscompute, and a lowering can replace."""

from __future__ import annotations

from collections.abc import Callable

from fixer.plugin import Node, dtypes, ranges

from ... import einsum
from ...branches import branch_for_some
from ...formulas import has_zero_states
from ...masks import search_of_masked_fill
from ...padding import amounts
from ...slicing import cuts

Objection = Callable[[Node], str | None]
_OBJECTIONS: dict[str, Objection] = {}


def objection(node: Node) -> str | None:
    is_meant = node.op in _OBJECTIONS and node.schema is not None and node.inputs
    return _OBJECTIONS[node.op](node) if is_meant else None


def _to(operators: str) -> Callable[[Objection], Objection]:
    def register(function: Objection) -> Objection:
        _OBJECTIONS.update(dict.fromkeys(operators.split(), function))
        return function

    return register


@_to("Sigmoid LeakyRelu HardSwish")
def _activation(node: Node) -> str | None:
    return f"tract has no {node.op} on double" if node.inputs[0].fact.dtype == dtypes.DOUBLE else None


@_to("Attention")
def _attention(node: Node) -> str | None:
    mask = node.input("attn_mask")
    return "its mask is bool, and tract takes only floats" if mask and mask.fact.dtype == dtypes.BOOL else None


@_to("Gemm")
def _gemm(node: Node) -> str | None:
    dtype, is_plain = node.inputs[0].fact.dtype, node.input(2) is None and node.attr("alpha") == 1
    return None if is_plain or dtype in (0, dtypes.FLOAT) else f"tract has no Gemm of this form on {dtypes.name(dtype)}"


@_to("ReduceLogSumExp")
def _exponential(node: Node) -> str | None:
    return "tract overflows in it" if node.inputs[0].fact.dtype in dtypes.FLOATS else None


@_to("Pad")
def _pad(node: Node) -> str | None:
    if node.attr("mode") == "wrap":
        return "tract has no mode 'wrap'"
    if any(min(before, after) < 0 for _, before, after in amounts(node)):
        return "tract reads a negative amount as a huge one"
    pads = node.input("pads")
    return "its amounts are computed, and tract takes only constants" if pads and pads.fact.numbers is None else None


@_to("SequenceAt ConcatFromSequence SequenceLength")
def _sequence(node: Node) -> str | None:
    return "it reads a sequence, and tract has none"


@_to("If")
def _decided_if(node: Node) -> str | None:
    if branch_for_some(node):
        return "one of its branches gives an empty tensor, and tract wants both to give the same shapes"
    if any(body.guard == 1 for body in node.bodies):
        return "its condition is the same in every run, and tract wants both branches to give the same shapes"
    return None


@_to("Scan")
def _scan(node: Node) -> str | None:
    if any(node.attr("scan_input_directions", ())) or any(node.attr("scan_output_directions", ())):
        return "it runs backwards, which tract 0.22 and older ignore"
    axes = (*node.attr("scan_input_axes", ()), *node.attr("scan_output_axes", ()))
    return "it counts an axis from the end, on which tract 0.22 and older crash" if min(axes, default=0) < 0 else None


@_to("ConstantOfShape")
def _fill(node: Node) -> str | None:
    return None if "value" in node.attrs else "it has no value, and tract then fills in a double"


@_to("ArrayFeatureExtractor")
def _feature(node: Node) -> str | None:
    return "its index is a scalar, and tract then drops an axis" if node.inputs[1].fact.rank == 0 else None


@_to("Einsum")
def _einsum(node: Node) -> str | None:
    return (
        "it broadcasts, and tract holds all axes of a label to one size" if any(einsum.broadcast_axes(node)) else None
    )


@_to("Flatten")
def _flatten(node: Node) -> str | None:
    dynamic = sum(not isinstance(dim, int) for dim in node.inputs[0].fact.shape or ())
    return "it has several dynamic axes, and tract's takes one" if dynamic > 1 else None


@_to("Squeeze")
def _squeeze(node: Node) -> str | None:
    is_listed = node.input(1) or node.attr("axes") is not None
    return None if is_listed or node.outputs[0].fact.shape is None else "it has no axes, and tract wants them listed"


@_to("Resize")
def _resize(node: Node) -> str | None:
    sizes, scales, shape = node.input("sizes"), node.input("scales"), node.inputs[0].fact.shape or ()
    if sizes and sizes.fact.numbers is None:
        return "its sizes are dynamic, and tract takes only constant ones"
    factors = () if scales is None or scales.constant is None or node.attr("axes") else scales.constant.tolist()
    if any(0 < factor < 1 and not isinstance(dim, int) for factor, dim in zip(factors, shape)):
        return "it shrinks a dynamic axis, and tract cannot compute the new size"
    return None


@_to("Slice")
def _slice(node: Node) -> str | None:
    found = cuts(node)
    if any(cut.step != 1 and not isinstance(cut.size, int) for cut in found):
        return "it has a step on a dynamic axis, which tract does not take"
    return "it ends past its axis, and tract does not cut the end" if any(cut.is_overlong for cut in found) else None


@_to("NonMaxSuppression")
def _suppression(node: Node) -> str | None:
    has_scalar = any(value and value.fact.rank == 0 for value in node.inputs[2:])
    return "its count or a threshold is a scalar, and tract wants a vector" if has_scalar else None


@_to("GatherND ScatterND")
def _indices(node: Node) -> str | None:
    return "its indices may be negative, on which tract stops" if ranges.of(node.inputs[1]).low < 0 else None


@_to("NonZero")
def _search(node: Node) -> str | None:
    scatters = [scatter for reader in node.outputs[0].readers for scatter in reader.outputs[0].readers]
    is_for_a_fill = any(scatter.is_op("ScatterND") and search_of_masked_fill(scatter) for scatter in scatters)
    return "its count becomes the size of a fill, which tract cannot follow" if is_for_a_fill else None


@_to("LSTM")
def _recurrence(node: Node) -> str | None:
    is_dynamic = has_zero_states(node) and node.inputs[5].fact.static_shape is None
    return "its two first states are equal, and tract then takes them for one row" if is_dynamic else None
