from __future__ import annotations

from collections.abc import Mapping

from fixer.plugin import Context, Edit, Fact, Node, Phase, Problem, Repair, Rule, Scope, Value

from ..axes import with_axes
from .layout import body_of, is_declared_as_chunk, items


class ScanItemAxis(Rule):
    """The body of a Scan needs the scanned axis on its item, as a chunk of 1. Scan removes that axis.

    A body that only declares the axis, and works without it, gets its declaration corrected instead.

        before: body (float[1, 3] item) { h = Gemm(item, w) }
        after:  body (float[3] item) { h = Gemm(Unsqueeze(item, {0}), w) }

    Safety: safe. The body breaks without the axis, and works with it.
    """

    name = "scan-item-axis"
    order = Phase.SPECIFIC
    operators = ("Scan",)
    cures = ("Inferred shape and existing shape differ in rank",)

    def match(self, node: Node, context: Context) -> Problem | None:
        body = body_of(node)
        if body is None or not any(inner.fault for scope in body.nested() for inner in scope):
            return None
        every = dict(items(node, body))
        declared = {item: axis for item, axis in every.items() if is_declared_as_chunk(item)}
        for chosen in filter(None, [declared, *({item: axis} for item, axis in every.items()), every]):
            chunks = {item: with_axes(item.fact, [axis]) for item, axis in chosen.items()}
            if _misfits(context, node, chunks) < _misfits(context, node, {item: item.fact for item in chosen}):
                return _problem(node, body, chosen)
        return None


def _misfits(context: Context, scan: Node, facts: Mapping[Value, Fact]) -> int:
    faulty = context.trial(facts).faulty
    # A state or an output that gains the axis is mended afterwards.
    inside = (fault for node, fault in faulty.items() if node is not scan and scan.scope.holder(node) is scan)
    return sum(fault.kind in ("rank", "axis", "shape") for fault in inside)


def _problem(node: Node, body: Scope, chosen: Mapping[Value, int]) -> Problem:
    def apply(edit: Edit) -> None:
        edit.touch(node)
        for item, axis in chosen.items():
            readers = item.readers
            edit.at_start(body).redirect(item, edit.unsqueeze(item, [axis]), readers)

    names = ", ".join(repr(item.name) for item in chosen)
    return Problem(
        f"the body needs the scanned axis on {names}, and Scan removes it", Repair("unsqueeze it in the body", apply)
    )
