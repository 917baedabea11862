from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from functools import partial

from fixer.plugin import Context, Dim, Edit, Meaning, Model, ModelRule, Phase, Problem, Repair

from ...dimensions import input_dimensions


class OnlySize(ModelRule):
    """A dimension is declared dynamic and the model runs at one size of it only, which tract cannot unify.

    That size is declared. All versions of tract need this.

        before: (float[batch, 4] x, float[1, 4] state) { y = Concat<axis = 1>(x, state) }
        after:  (float[1, 4] x, float[1, 4] state) { y = Concat<axis = 1>(x, state) }

    Safety: safe. The model accepts all that it did.
    """

    name = "only-size"
    target = "tract"
    is_workaround = True
    is_sweeping = True
    stage = "facts"
    order = Phase.PARAMETERS
    cures = ("Impossible to unify Sym(",)

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        sizes = dict(pin for condition in context.conditions if condition.certain and (pin := condition.pin))
        sizes = {symbol: sizes[symbol] for *_, symbol in input_dimensions(model) if symbol in sizes}
        if sizes:
            listed = ", ".join(f"{symbol} as {size}" for symbol, size in sizes.items())
            repair = Repair(f"declare {listed}", partial(_declare, sizes), meaning=Meaning.WHOLE_MODEL)
            yield Problem("tract cannot follow a dynamic dimension that has one size only", repair)


def _declare(sizes: Mapping[Dim, int], edit: Edit) -> None:
    for port, axis, _, symbol in list(input_dimensions(edit.model)):
        if symbol in sizes and port.info is not None:
            declared = copy.deepcopy(port.info.type)
            declared.tensor_type.shape.dim[axis].dim_value = sizes[symbol]
            edit.declare(port, declared)
    edit.changes_facts = True
