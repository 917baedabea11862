from __future__ import annotations

from functools import partial

from fixer.plugin import Context, Edit, Node, Problem, Repair, Rule, Value, windows


class DilatedAutoPad(Rule):
    """A dilated convolution has `auto_pad` SAME_UPPER or SAME_LOWER, which onnxruntime refuses when it runs.

    The pads are written out. With a stride over a dynamic size they depend on that size, and a Pad computes them.

        before: y = Conv<auto_pad = "SAME_UPPER", dilations = [2]>(x, w[4, 3, 3])
        after:  y = Conv<pads = [2, 2], dilations = [2]>(x, w)

    Safety: safe. These are the pads that the spec gives.
    """

    name = "dilated-auto-pad"
    target = "onnxruntime"
    operators = ("Conv", "ConvInteger", "QLinearConv")
    faults = (None,)
    cures = ("Dilation not supported for AutoPadType::SAME_UPPER or AutoPadType::SAME_LOWER",)

    def match(self, node: Node, context: Context) -> Problem | None:
        mode = node.attr("auto_pad")
        if not mode.startswith("SAME") or max(node.attr("dilations") or [1]) == 1:
            return None
        message = f"onnxruntime does not take auto_pad {mode} with dilation"
        kernel = node.attr("kernel_shape") or (node.inputs[3 if node.op == "QLinearConv" else 1].fact.shape or ())[2:]
        if len(kernel) != len(node.attr("dilations")) or not all(isinstance(size, int) for size in kernel):
            return Problem(f"{message}, and the kernel's size is not known", advice="write the pads out")
        sides = (node.inputs[0].fact.shape or [None] * (len(kernel) + 2))[2:]
        slides = windows(node, kernel)
        if all(window.stride == 1 or isinstance(side, int) for side, window in zip(sides, slides)):
            totals = [
                max(w.extent - 1 - ((side - 1) % w.stride if isinstance(side, int) else 0), 0)
                for side, w in zip(sides, slides)
            ]
            small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
            pads = small + large if mode == "SAME_UPPER" else large + small
            return Problem(message, Repair(f"write the pads {pads}", partial(_set_pads, node, pads)))
        if node.op != "Conv" or node.opset < 11:
            return Problem(
                f"{message}, and the pads depend on a dynamic size", advice="fix that size, or pad before the node"
            )

        def pad(edit: Edit) -> None:
            extents, strides = [window.extent for window in slides], [window.stride for window in slides]
            edit.change_input(node, 0, lambda image: _padded(edit, image, extents, strides, upper=mode == "SAME_UPPER"))
            _set_pads(node, None, edit)

        return Problem(message, Repair("pad before it, by what the input's size needs", pad))


def _set_pads(node: Node, pads: list[int] | None, edit: Edit) -> None:
    edit.set_attr(node, "auto_pad", None)
    edit.set_attr(node, "pads", pads)


def _padded(edit: Edit, image: Value, extents: list[int], strides: list[int], *, upper: bool) -> Value:
    last = edit.add("Sub", edit.add("Shape", image), edit.constant(1))
    steps = edit.constant([1, 1, *strides])
    rest = edit.add("Sub", last, edit.add("Mul", edit.add("Div", last, steps), steps))
    total = edit.add("Sub", edit.constant([0, 0, *(extent - 1 for extent in extents)]), rest)
    if any(extent < stride for extent, stride in zip(extents, strides)):
        total = edit.add("Max", total, edit.constant(0))
    small = edit.add("Div", total, edit.constant(2))
    large = edit.add("Sub", total, small)
    return edit.add("Pad", image, edit.add("Concat", *((small, large) if upper else (large, small)), axis=0))
