from __future__ import annotations

from fixer.plugin import Context, Edit, Node, Problem, Repair, Rule, algebra, windows


class SameDeconvolution(Rule):
    """A ConvTranspose has `auto_pad` SAME and an `output_padding`, and the model relies on the size that it has.

    The spec and the runtimes give the input's size times the stride. ONNX's inference adds the output padding.

        before: y = ConvTranspose<auto_pad = "SAME_UPPER", strides = [2], output_padding = [1]>(x, w[2, 1, 3])
        after:  y = ConvTranspose<pads = [1, 1], strides = [2], output_padding = [1]>(x, w)

    Safety: safe. These are the pads that the spec computes.
    """

    name = "same-deconvolution"
    operators = ("ConvTranspose",)
    faults = (None,)
    cures = ("Inferred shape and existing shape differ in dimension",)

    def match(self, node: Node, context: Context) -> Problem | None:
        extras, mode, output = node.attr("output_padding", ()), node.attr("auto_pad"), node.outputs[0]
        image, weight = node.inputs[0].fact.shape, node.inputs[1].fact.static_shape
        if not any(extras) or not mode.startswith("SAME") or node.attr("output_shape") or not image or not weight:
            return None
        moves = windows(node, weight[2:])
        totals = [move.extent + extra - move.stride for move, extra in zip(moves, extras)]
        sides = [algebra.mul(side, move.stride) for side, move in zip(image[2:], moves)]
        front = (output.fact.shape or ())[:2]
        true, inferred = (
            context.trial({output: output.fact.with_shape((*front, *sizes))})
            for sizes in (sides, map(algebra.add, sides, extras))
        )
        if min(totals) < 0 or (true == inferred and not output.exports):
            return None
        before = [total // 2 if mode == "SAME_UPPER" else total - total // 2 for total in totals]

        def write_pads(edit: Edit) -> None:
            edit.set_attr(node, "auto_pad", None)
            edit.set_attr(node, "pads", [*before, *(total - pad for total, pad in zip(totals, before))])

        message = "ONNX's inference adds its output_padding to the size that auto_pad gives, and the runtimes do not"
        return (
            None
            if true == inferred and not isinstance(sides[0], int)
            else Problem(message, Repair("write the pads out", write_pads))
        )
