from __future__ import annotations

from functools import partial

import numpy as np

from fixer.plugin import Array, Context, Node, Phase, Problem, Repair, Rule


class ScatterUpdates(Rule):
    """A scatter is given one value for all its places, as torch allows.

        before: y = ScatterElements(x, places[M], 7.0)
        after:  y = ScatterElements(x, places, Expand(7.0, Shape(places)))

    Safety: safe. One value can only go to every place.
    """

    name = "scatter-updates"
    order = Phase.SPECIFIC
    operators = ("Scatter", "ScatterElements")
    faults = ("rank", "shape")
    cures = ("Indices and updates must have the same",)

    def match(self, node: Node, context: Context) -> Problem | None:
        data, places, updates = node.inputs
        if node.fault is None or updates.fact.size != 1 or places.fact.rank != data.fact.rank:
            return None
        if (updates.fact.rank or 0) > (places.fact.rank or 0) or updates.fact.shape == places.fact.shape:
            return None
        repair = Repair(
            "expand the value to the shape of the indices",
            lambda edit: edit.change_input(node, 2, lambda one: edit.add("Expand", one, edit.add("Shape", places))),
            meaning=partial(_scattered, node.attr("axis"), node.attr("reduction", "none")),
        )
        return Problem(node.fault.message, repair)


def _scattered(axis: int, reduction: str, data: Array, places: Array, value: Array) -> Array:
    result, index = data.copy(), list[Array](np.indices(places.shape, sparse=True))
    index[axis] = places
    if reduction == "none":
        result[tuple(index)] = value.ravel()[0]
    else:
        combine = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}[reduction]
        combine.at(result, tuple(index), value.ravel()[0])
    return result
