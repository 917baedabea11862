"""Reads the equation of an Einsum."""

from fixer.plugin import Node


def sides(node: Node) -> tuple[list[str], str]:
    """The labels of each operand, and those of the result, which the equation may leave implicit."""
    left, arrow, result = node.attr("equation").replace(" ", "").partition("->")
    if not arrow:
        result = "..." * ("..." in left) + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    return left.split(","), result


def broadcast_axes(node: Node) -> list[dict[str, int]]:
    """For each operand, by label, its axes of size 1 that meet a longer one."""
    shapes = [value.fact.shape or () for value in node.inputs]
    sizes = [
        [(label, axis, shape[axis]) for label, axis in _axes(term, len(shape)) if shape]
        for term, shape in zip(sides(node)[0], shapes)
    ]
    long = {label for operand in sizes for label, _, size in operand if size != 1}
    return [{label: axis for label, axis, size in operand if size == 1 and label in long} for operand in sizes]


def _axes(term: str, rank: int) -> list[tuple[str, int]]:
    front, _, back = term.partition("...")
    return [*zip(front, range(rank)), *zip(back, range(rank - len(back), rank))]
