from __future__ import annotations

from collections.abc import Iterator

from fixer.plugin import Context, Dim, Model, ModelRule, Phase, Problem, Repair, is_placeholder

from ..dimensions import Dimension, fresh_name, input_dimensions, leaders, rename, used_names


class DynamicDimension(ModelRule):
    """An input marks a dynamic dimension with -1, or unrelated dimensions with one placeholder such as `None`.

    ONNX multiplies -1 like any size, and takes one name for one size. Each dimension gets its own name, and those
    that the graph ties together share one.

        before: (float[None, None] x)
        after:  (float[x_dim0, x_dim1] x)

    Safety: safe. The model accepts all that it did.
    """

    name = "dynamic-dimension"
    stage = "facts"
    order = Phase.FORM
    cures = ("Clashing resolution for expression",)

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        dims, leader = list(input_dimensions(model)), leaders(context, ("==", "~"))
        sizes = {
            stated.dim_param: set[Dim]()
            for _, _, stated, _ in dims
            if is_placeholder(stated.dim_param) and stated.dim_param != "?"
        }
        for _, _, stated, symbol in dims:
            sizes.get(stated.dim_param, set()).add(leader[symbol])
        shared = {name for name, meant in sizes.items() if len(meant) > 1}

        def is_outdated(stated: Dimension) -> bool:
            return stated.dim_value < 0 or stated.dim_param in shared

        wrong = [entry for entry in dims if is_outdated(entry[2])]
        if not wrong:
            return
        taken, by_leader = used_names(model), dict[Dim, str]()
        for port, axis, _, symbol in wrong:
            if leader[symbol] not in by_leader:
                by_leader[leader[symbol]] = fresh_name(f"{port.value.name}_dim{axis}", taken)
        names = {symbol: by_leader[leader[symbol]] for *_, symbol in wrong}
        written = " and ".join(sorted({repr(stated.dim_param or stated.dim_value) for _, _, stated, _ in wrong}))
        repair = Repair(f"name them {', '.join(by_leader.values())}", lambda edit: rename(edit, names, is_outdated))
        yield Problem(
            f"dynamic dimensions of the inputs are written as {written}", repair, subject=wrong[0][0].value.name
        )
