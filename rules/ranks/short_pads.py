from __future__ import annotations

from functools import partial

import numpy as np

from fixer.plugin import Array, Context, Node, Phase, Problem, Repair, Rule, algebra

from ..evidence import only_best


class ShortPads(Rule):
    """A Pad lists fewer axes than its input has, and the readers or the declarations tell which are meant.

        before: y[1, 2, 13] = Pad(x[1, 2, 8], {0, 2, 0, 3})
        after:  y = Pad(x, {0, 0, 2, 0, 0, 3})

    Safety: safe. If two places fit equally, the node is refused.
    """

    name = "short-pads"
    order = Phase.SPECIFIC
    operators = ("Pad",)
    faults = ("rank",)
    cures = ("Pads has incorrect number of values",)

    def match(self, node: Node, context: Context) -> Problem | None:
        pads, data = node.integers("pads"), node.inputs[0].fact
        if node.fault is None or not pads or len(pads) % 2 or data.shape is None or node.input("axes") or min(pads) < 0:
            return None
        count, spare = len(pads) // 2, len(data.shape) - len(pads) // 2
        pairs = list(zip(pads[:count], pads[count:]))
        options = {}
        for first in range(spare + 1) if spare > 0 else ():
            widths = (*[(0, 0)] * first, *pairs, *[(0, 0)] * (spare - first))
            shape = [algebra.add(size, sum(width)) for size, width in zip(data.shape, widths)]
            options[widths] = context.trial({node.outputs[0]: data.with_shape(shape)})
        best = only_best(options)
        if best is None or options[best].outputs or options[best].faults:
            return None
        full = [width[end] for end in (0, 1) for width in best]
        meaning = partial(_padded, list(options).index(best), pairs, node.attr("mode"), node.attr("value", 0))
        repair = Repair(f"pad by {full}", lambda edit: edit.set_operand(node, "pads", full), meaning=meaning)
        return Problem(node.fault.message, repair)


def _padded(
    first: int, pairs: list[tuple[int, int]], mode: str, fill: float, data: Array, *operands: Array | None
) -> Array:
    """The Pad as it is written, on each block of as many axes as it lists."""
    given = operands[1] if operands[1:] and operands[1] is not None else fill
    pad = partial(np.pad, pad_width=pairs, mode=mode, **({"constant_values": given} if mode == "constant" else {}))
    own, last = range(first, first + len(pairs)), range(-len(pairs), 0)
    before, after = (",".join(f"{side}{axis}" for axis in own) for side in "ab")
    blocks = np.vectorize(pad, signature=f"({before})->({after})")(np.moveaxis(data, own, last))
    return np.asarray(np.moveaxis(blocks, last, own))
