from __future__ import annotations

from fixer.plugin import Context, Node, Problem, Repair, Rule


class ScanNegativeAxis(Rule):
    """A Scan counts an axis from the end, and tract crashes on it.

    tract 0.22 and older need this.

        before: y = Scan<scan_input_axes = [-1]>(x[2, 5])
        after:  y = Scan<scan_input_axes = [1]>(x)

    Safety: safe.
    """

    name = "scan-negative-axis"
    target = "tract"
    is_workaround = True
    operators = ("Scan",)
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        for name, values in (("scan_input_axes", node.inputs), ("scan_output_axes", node.outputs)):
            axes = node.attr(name, ())
            ranks = [value.fact.rank for value in values[len(values) - len(axes) :]]
            positive = tuple(axis % rank if rank else axis for axis, rank in zip(axes, ranks))
            if positive != axes:
                return _rewritten(node, name, positive)
        return None


def _rewritten(node: Node, name: str, axes: tuple[int, ...]) -> Problem:
    repair = Repair(f"write {list(axes)}", lambda edit: edit.set_attr(node, name, axes))
    return Problem(f"its {name} are {list(node.attr(name))}", repair)
