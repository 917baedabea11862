from __future__ import annotations

import numpy as np

from fixer.plugin import Array, Condition, Context, Meaning, Node, Phase, Problem, Repair, Rule, Value, dtypes

_NEVER = Condition("==", 0, 1)


class QuantizedScales(Rule):
    """A quantizer has put its pair of nodes on the scales of a Resize, so that a 1 or a 2 is no longer whole.

    It fires where a kernel refuses such a scale for the batch or the channels, or where the result loses a size that
    its readers or its declaration have.

        before: y = Resize<mode = "linear">(x, , DequantizeLinear(QuantizeLinear({1, 1, 2, 2})))
        after:  y = Resize<mode = "linear">(x, , {1, 1, 2, 2})

    Safety: safe. The constant is still in the file.
    """

    name = "quantized-scales"
    order = Phase.SPECIFIC
    operators = ("Resize", "Upsample")
    faults = (None,)
    cures = ("'Linear' mode only supports",)

    def match(self, node: Node, context: Context) -> Problem | None:
        given = node.input("scales")
        dequantize = given and _made_by(given, "DequantizeLinear")
        quantize = dequantize and _made_by(dequantize.inputs[0], "QuantizeLinear")
        if not quantize or node.schema is None:
            return None
        source = quantize.inputs[0]
        exact, rounded = source.constant, _rounded(quantize)
        if exact is None or rounded is None or exact.ndim != 1:
            return None
        is_refused = node.attr("mode") != "nearest" and bool(((exact == 1) & (rounded != 1)).any())
        if not (is_refused or _loses_a_size(node, exact, rounded, context)):
            return None
        index = node.schema.input_index["scales"]
        repair = Repair(
            f"read {source.name!r} as it is",
            lambda edit: edit.set_input(node, index, source),
            same_results_if=(_NEVER,),
            meaning=Meaning.WHOLE_MODEL,
        )
        return Problem(f"its scales are quantized, which makes them {rounded.tolist()}", repair)


def _made_by(value: Value, op: str) -> Node | None:
    """In the standard or in onnxruntime's domain."""
    node = value.producer
    return node if node is not None and node.op == op and not node.fault and len(node.inputs) > 1 else None


def _rounded(quantize: Node) -> Array | None:
    numbers, step, zero = quantize.inputs[0].constant, quantize.inputs[1].constant, quantize.input(2)
    level = np.zeros((), np.uint8) if zero is None else zero.constant
    if (
        numbers is None
        or step is None
        or level is None
        or step.size != 1
        or dtypes.of_array(level) not in dtypes.INTEGERS
    ):
        return None
    limits, middle = np.iinfo(level.dtype), level.astype(np.float32)
    return np.asarray((np.clip(np.rint(numbers / step) + middle, limits.min, limits.max) - middle) * step, np.float32)


def _loses_a_size(node: Node, exact: Array, rounded: Array, context: Context) -> bool:
    shape, output = node.inputs[0].fact.shape, node.outputs[0]
    if shape is None or len(shape) != exact.size:
        return False
    if ((exact == 1) & (rounded < 1)).any():
        # The batch or the channels would lose their last entry.
        return True

    def resized(scales: Array) -> list[object]:
        return [int(np.float32(dim) * scale) if isinstance(dim, int) else dim for dim, scale in zip(shape, scales)]

    meant, found = (context.trial({output: output.fact.with_shape(resized(each))}) for each in (exact, rounded))
    return meant < found
