from __future__ import annotations

from fixer.plugin import Context, Edit, Node, Phase, Problem, Repair, Rule, dtypes

_MAY_BE_EMPTY = {("Resize", "roi"), ("Resize", "scales")}
_ZERO_IF_ABSENT = {("Gemm", "C")}


class EmptyInput(Rule):
    """An input that the declared opset requires is left out, or one that it lacks is listed with an empty name.

    Where a later opset makes the input optional, the value that stands for its absence is supplied.

        before: y = Resize(x, "", scales), at opset 11
        after:  y = Resize(x, float[0] {}, scales)

    Safety: safe. Any other missing input is refused.
    """

    name = "empty-input"
    order = Phase.SPECIFIC
    faults = ("form",)
    cures = ("is marked single but has an empty string in the graph",)

    def match(self, node: Node, context: Context) -> Problem | None:
        schema = node.schema
        if schema is None or node.fault is None:
            return None
        last = len(node.inputs) - 1
        if last > 0 and not node.inputs[last] and (last + 1 not in schema.input_counts or schema.input(last).variadic):
            return Problem(
                node.fault.message, Repair("drop the empty name", lambda edit: edit.set_input(node, last, None))
            )
        for index, formal in enumerate(schema.inputs):
            key, dtype = (node.op, formal.name), node.inputs[0].fact.dtype if node.inputs else 0
            if formal.optional or node.input(index) is not None:
                continue
            # With two inputs a Resize is in the form of opset 10, and lacks more than a name.
            if (key in _MAY_BE_EMPTY and len(node.inputs) > 2) or (key in _ZERO_IF_ABSENT and dtype):

                def supply(
                    edit: Edit, index: int = index, empty: bool = key in _MAY_BE_EMPTY, dtype: int = dtype
                ) -> None:
                    edit.set_input(node, index, edit.constant([], dtypes.FLOAT) if empty else edit.constant([0], dtype))

                return Problem(node.fault.message, Repair(f"supply a neutral {formal.name}", supply))
        return None
