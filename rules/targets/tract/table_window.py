from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial

from fixer.plugin import (
    Builder,
    Condition,
    Context,
    Dim,
    Edit,
    Model,
    ModelRule,
    Node,
    Phase,
    Problem,
    Repair,
    Value,
    algebra,
    replacing,
)

from ...size_writer import SizeWriter
from ...slicing import Cut, cuts

_LADDER, _STEPS = 1.1, 230


class TableWindow(ModelRule):
    """A Slice takes a window around the middle of a table, which starts earlier as a size grows.

    tract takes that start for a negative number. Relative positions are read so, as in a Conformer. The rows
    are gathered. All versions of tract need this.

        before: y = Slice(table[9999, 32], {5000 - n}, {4999 + n})
        after:  y = Gather(table, Range(2*n - 1) + (5000 - n))

    Safety: safe. The results are the same while the window lies within the table. Past it the Gather stops, so
    the rule applies only where the model stops there anyway, for the rows that the Slice lacks.
    """

    name = "table-window"
    target = "tract"
    is_workaround = True
    stage = "facts"
    order = Phase.SPECIFIC
    cures = ("Invalid range",)

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        needs = [condition for condition in context.conditions if condition.certain]
        for node in [node for node in model.main if node.is_op("Slice") and not node.fault]:
            if problem := _problem(node, needs):
                yield problem


def _problem(node: Node, needs: Sequence[Condition]) -> Problem | None:
    found, sizes = cuts(node), SizeWriter.around(node)
    if len(found) != 1 or node.outputs[0].fact.value is not None:
        return None
    (cut,) = found
    if cut.step != 1 or not isinstance(cut.size, int) or cut.start is None or cut.end is None:
        return None
    end = min(cut.end, cut.size) if isinstance(cut.end, int) else cut.end
    length = algebra.sub(end, cut.start)
    if not _counts_down(cut.start) or not sizes.has(cut.start) or not sizes.has(length):
        return None
    # A negative row would wrap around, so the other end must have left the table by then.
    if not algebra.at_least(algebra.add(cut.start, end), cut.size - 1):
        return None
    inside = Condition(">=", cut.start, 0), Condition(">=", cut.size, end)
    if not _stops_outside(inside, needs):
        return None

    def gather(edit: Edit) -> None:
        replacing(node, partial(_gathered, node, cut, length))(edit)
        edit.changes_facts = True

    repair = Repair("gather its rows", gather, same_results_if=inside)
    return Problem(f"tract takes its start, {cut.start}, for a negative number", repair, node=node)


def _stops_outside(inside: Sequence[Condition], needs: Sequence[Condition]) -> bool:
    """Whether the model takes none of a ladder of sizes at which the window leaves the table."""
    symbols = inside[0].symbols | inside[1].symbols
    # A window that has shrunk to one row broadcasts by accident.
    strict = (Condition("==", each.left, each.right) if each.relation == "~" else each for each in needs)
    own = [condition for condition in strict if condition.symbols <= symbols]
    ladder = (dict.fromkeys(symbols, math.ceil(_LADDER**step)) for step in range(_STEPS))
    outside = [sizes for sizes in ladder if not all(condition.met_by(sizes) for condition in inside)]
    return not any(all(condition.met_by(sizes) for condition in own) for sizes in outside)


def _counts_down(size: Dim) -> bool:
    """Whether it is a positive number less something that grows."""
    terms = [] if isinstance(size, int) else algebra.terms(size)
    has_a_number = any(term == 1 for _, term in terms)
    is_plain = all(term == 1 or not term.has(algebra.Min, algebra.Max) for _, term in terms)
    return has_a_number and is_plain and all((factor > 0) == (term == 1) for factor, term in terms)


def _gathered(node: Node, cut: Cut, length: Dim, op: Builder) -> Value:
    sizes = SizeWriter.around(node)
    assert cut.start is not None
    rows = op.Add(op.Range(0, sizes.scalar(op, length), 1), sizes.scalar(op, cut.start))
    return op.Gather(node.inputs[0], rows, axis=cut.axis)
