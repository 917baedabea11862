from __future__ import annotations

from fixer.plugin import Context, Edit, Node, Problem, Repair, Rule, convert, windows

_CORRECTED_IN = 22


class CeilPool(Rule):
    """With `ceil_mode`, the last window of a pooling starts in the padding.

    Before opset 22 ONNX's inference counts that window and the runtimes drop it, so no declaration suits both. The
    same windows are written without `ceil_mode`, or where that would change an average, at opset 22.

        before: y = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(x[N, C, 5])
        after:  y = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 0>(x)

    Safety: safe. The runtimes compute the same windows as before.
    """

    name = "ceil-pool"
    operators = ("MaxPool", "AveragePool", "LpPool")
    faults = (None,)
    cures = ("Inferred shape and existing shape differ in dimension", "Expected shape from model of")

    def match(self, node: Node, context: Context) -> Problem | None:
        shape, kernel = node.inputs[0].fact.shape, node.attr("kernel_shape")
        if (
            not node.attr("ceil_mode")
            or node.opset >= _CORRECTED_IN
            or shape is None
            or node.attr("auto_pad").startswith("SAME")
        ):
            return None
        try:
            axes = list(zip(shape[2:], windows(node, kernel)))
            ghosts = [
                isinstance(n, int) and w.count(n, ceil=True) != w.count(n, ceil=True, in_padding=True) for n, w in axes
            ]
        except (ValueError, ZeroDivisionError):
            return None
        if not any(ghosts):
            return None
        axis = ghosts.index(True) + 2
        message = f"its last window on axis {axis} starts in the padding: inference counts it, and the runtimes do not"
        # What the windows that the runtimes compute reach past the data.
        reach = [(w.count(n, ceil=True) - 1) * w.stride + w.extent - w.before - n for n, w in axes]
        if all(isinstance(pad, int) and pad < size for pad, size in zip(reach, kernel)):
            after = [
                w.after if w.count(n) == w.count(n, ceil=True) else max(pad, 0) for (n, w), pad in zip(axes, reach)
            ]
            same_pads = after == [window.after for _, window in axes]

            def floor(edit: Edit) -> None:
                edit.set_attr(node, "ceil_mode", 0)
                if not same_pads:
                    edit.set_attr(node, "auto_pad", None)
                    edit.set_attr(node, "pads", [window.before for _, window in axes] + after)

            if same_pads or not node.attr("count_include_pad"):
                return Problem(message, Repair("write the same windows without ceil_mode", floor))
        if obstacle := context.opset_obstacle(_CORRECTED_IN):
            return Problem(f"{message}, and {obstacle}", advice=f"export at opset {_CORRECTED_IN} or later")
        return Problem(
            message,
            Repair(f"convert it to opset {_CORRECTED_IN}", lambda edit: convert.lift(edit, node, _CORRECTED_IN)),
        )
