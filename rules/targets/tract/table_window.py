from __future__ import annotations

from functools import partial

from fixer.plugin import Builder, Condition, Context, Dim, Node, Phase, Problem, Repair, Rule, Value, algebra, replacing

from ...size_writer import SizeWriter
from ...slicing import Cut, cuts


class TableWindow(Rule):
    """A Slice takes a window around the middle of a table, which starts earlier as a size grows.

    tract takes that start for a negative number. Relative positions are read so, as in a Conformer. The rows
    are gathered. All versions of tract need this.

        before: y = Slice(table[9999, 32], {5000 - n}, {4999 + n})
        after:  y = Gather(table, Range(2*n - 1) + (5000 - n))

    Safety: safe. The results are the same while the window lies within the table. Past it, where the Slice would
    give too few rows, the Gather stops.
    """

    name = "table-window"
    target = "tract"
    is_workaround = True
    order = Phase.SPECIFIC
    operators = ("Slice",)
    faults = (None,)
    cures = ("Invalid range",)

    def match(self, node: Node, context: Context) -> Problem | None:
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
        write = partial(_gathered, node, cut, length)
        repair = Repair("gather its rows", replacing(node, write), same_results_if=inside)
        return Problem(f"tract takes its start, {cut.start}, for a negative number", repair)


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
