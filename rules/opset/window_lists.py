from __future__ import annotations

from functools import partial

from fixer.plugin import Context, Edit, Meaning, Node, Phase, Problem, Repair, Rule, attribute_values


class WindowLists(Rule):
    """The pads, strides or dilations of a window are listed as a framework lists them.

    One pad for each axis stands for both its ends, one entry stands for all axes, and entries for the batch and the
    channels that do nothing are dropped.

        before: y = MaxPool<kernel_shape = [3, 3], pads = [1, 2]>(x)
        after:  y = MaxPool<kernel_shape = [3, 3], pads = [1, 2, 1, 2]>(x)

    Safety: safe. Any other length is refused.
    """

    name = "window-lists"
    order = Phase.VERSIONS
    faults = ("form",)
    cures = ("Attribute pads has incorrect size",)

    def match(self, node: Node, context: Context) -> Problem | None:
        rank = attribute_values.spatial_rank(node)
        for name, count in attribute_values.PER_AXIS.items():
            items = node.attr(name)
            if not (node.fault and rank and isinstance(items, tuple) and items) or len(items) == rank * count:
                continue
            if listed := _listed(name, items, rank, count):
                complete = partial(Edit.set_attr, node=node, name=name, value=listed)
                repair = Repair(f"write {name} as {list(listed)}", complete, meaning=Meaning.WHOLE_MODEL)
                return Problem(node.fault.message, repair)
        return None


def _listed(name: str, items: tuple[int, ...], rank: int, count: int) -> tuple[int, ...] | None:
    if len(items) in (1, rank):
        return items * (rank * count // len(items))
    idle = 0 if name in ("pads", "output_padding") else 1
    halves = [items[place * (rank + 2) : (place + 1) * (rank + 2)] for place in range(count)]
    if len(items) == count * (rank + 2) and all(half[:2] == (idle, idle) for half in halves):
        return tuple(item for half in halves for item in half[2:])
    return None
