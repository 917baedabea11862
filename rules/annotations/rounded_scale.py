from __future__ import annotations

import math

import numpy as np

from fixer.plugin import Context, Node, Problem, Repair, Rule


class RoundedScale(Rule):
    """A Resize by a scale such as 0.7 has one size in float32 and another in double, and the model declares one.

    The runtimes multiply in float32, and make 7 of 10. ONNX's inference multiplies in double, and makes 6. The next
    float32 above the scale gives 7 in both.

        before: y = Resize(x[10], scales = {0.7})
        after:  y = Resize(x, scales = {0.70000005})

    Safety: safe. The scale changes in its last bit.
    """

    name = "rounded-scale"
    operators = ("Resize", "Upsample")
    faults = (None,)
    cures = ("Inferred shape and existing shape differ in dimension",)

    def match(self, node: Node, context: Context) -> Problem | None:
        given, output = node.input("scales"), node.outputs[0]
        scales, old, new = given and given.constant, node.inputs[0].fact.shape, output.fact.shape
        if given is None or scales is None or old is None or new is None or scales.ndim != 1 or not scales.size:
            return None
        inferred, nudged = list(new), scales.copy()
        for place, axis in enumerate(node.attr("axes", range(len(old)))):
            if isinstance(old[axis], int) and isinstance(new[axis], int):
                inferred[axis] = math.floor(old[axis] * float(scales[place]))
                if inferred[axis] != new[axis]:
                    nudged[place] = np.nextafter(scales[place], np.float32(np.inf))
        if inferred == list(new):
            return None
        if context.trial({output: output.fact}) == context.trial({output: output.fact.with_shape(inferred)}):
            return None
        repair = Repair("round the scale up", lambda edit: edit.set_constant(node, node.inputs.index(given), nudged))
        return Problem(f"ONNX's inference gives it the shape {inferred}, and the runtimes {list(new)}", repair)
