from __future__ import annotations

import numpy as np
import onnx

from fixer.plugin import Context, Node, Problem, Repair, Rule


class DefaultFill(Rule):
    """A ConstantOfShape leaves out its value, and tract then fills in a double, not a float.

    All versions of tract need this.

        before: y = ConstantOfShape(shape)
        after:  y = ConstantOfShape<value = float[1] {0}>(shape)

    Safety: safe. That is the default of the spec.
    """

    name = "default-fill"
    target = "tract"
    is_workaround = True
    operators = ("ConstantOfShape",)
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        if "value" in node.attrs:
            return None
        zero = onnx.numpy_helper.from_array(np.zeros(1, np.float32))
        return Problem(
            "it has no value", Repair("write the default, 0", lambda edit: edit.set_attr(node, "value", zero))
        )
