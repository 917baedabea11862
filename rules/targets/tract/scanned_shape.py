from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from fixer.plugin import Context, Edit, Model, ModelRule, Phase, Problem, Repair, algebra, declared_text, to_type


class ScannedShape(ModelRule):
    """A Scan reads a tensor whose shape tract has not worked out by the time that it loads the body.

    The shape is declared. All versions of tract need this.

        before: y = Scan(GatherElements(x[t, n, 4], places))
        after:  the same, and the result of GatherElements is declared float[t, n, 4]

    Safety: safe. Only a declaration is added.
    """

    name = "scanned-shape"
    target = "tract"
    is_workaround = True
    stage = "facts"
    order = Phase.LAST_RESORT

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        scans = (node for node in model.main if node.is_op("Scan") and not node.fault)
        for value in dict.fromkeys(value for node in scans for value in node.inputs[-node.attr("num_scan_inputs") :]):
            shape, maker = value.fact.shape or (), value.producer
            dynamic = [dim for dim in shape if not isinstance(dim, int)]
            if maker is None or maker.is_op("Range") or value.claims or value.exports or not dynamic:
                continue
            if all(algebra.is_input_symbol(dim) and context.claims.name_of(dim) for dim in dynamic):
                declared = to_type(value.fact, context.claims.name_of)
                repair = Repair(
                    f"declare {declared_text(declared)}", partial(Edit.annotate, value=value, declared=declared)
                )
                yield Problem("tract must know its shape for the body of a Scan", repair, subject=value.name)
