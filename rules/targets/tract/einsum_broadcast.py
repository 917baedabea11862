from __future__ import annotations

from fixer.plugin import Context, Edit, Node, Problem, Repair, Rule


class EinsumBroadcast(Rule):
    """An Einsum broadcasts an axis of size 1 against a longer one under the same label.

    tract holds all axes of a label to one size. The short axis is squeezed and loses its label. All versions of
    tract need this.

        before: y = Einsum<equation = "jk,jk->j">(a[1, 14], b[batch, 14])
        after:  y = Einsum<equation = "k,jk->j">(Squeeze(a, {0}), b)

    Safety: safe.
    """

    name = "einsum-broadcast"
    target = "tract"
    is_workaround = True
    operators = ("Einsum",)
    faults = (None,)
    cures = ("Impossible to unify Val(1) with",)

    def match(self, node: Node, context: Context) -> Problem | None:
        left, arrow, result = node.attr("equation").replace(" ", "").partition("->")
        terms, shapes = left.split(","), [value.fact.shape for value in node.inputs]
        if any(shape is None for shape in shapes):
            return None
        labelled = [_axes(term, len(shape or ())) for term, shape in zip(terms, shapes)]
        long = {label for axes, shape in zip(labelled, shapes) for label, axis in axes if shape and shape[axis] != 1}
        short = [
            [(label, axis) for label, axis in axes if label in long and shape and shape[axis] == 1]
            for axes, shape in zip(labelled, shapes)
        ]
        if not any(short):
            return None
        if not arrow:
            # The implicit result lists the labels that occur once, and dropping one would add to them.
            result = "..." * ("..." in left) + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
        kept = ["".join(c for c in term if c not in dict(dropped)) for term, dropped in zip(terms, short)]
        equation = f"{','.join(kept)}->{result}"

        def squeeze(edit: Edit) -> None:
            for index, dropped in enumerate(short):
                if dropped:
                    edit.squeeze_input(node, index, [axis for _, axis in dropped])
            edit.set_attr(node, "equation", equation)

        label = next(label for dropped in short for label, _ in dropped)
        return Problem(f"it broadcasts under the label {label!r}", Repair(f"squeeze that axis: {equation}", squeeze))


def _axes(term: str, rank: int) -> list[tuple[str, int]]:
    front, _, back = term.partition("...")
    return [*zip(front, range(rank)), *zip(back, range(rank - len(back), rank))]
