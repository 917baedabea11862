from __future__ import annotations

import copy
from collections.abc import Iterator

from fixer.plugin import Context, Edit, Model, ModelRule, Phase, Port, Problem, Repair

from ..dimensions import fresh_name, used_names


class ZeroBatch(ModelRule):
    """An input's batch is written as 0, so the model accepts only empty input.

    That is legal, and without `--unsafe` it is only a note. A 0 on another axis, or on one that is concatenated with
    other data, is taken for a true size.

        before: (float[0, 4] x)
        after:  (float[batch, 4] x)

    Safety: unsafe. It overrides a declared size.
    """

    name = "zero-batch"
    order = Phase.OPSET
    cures = ("Got invalid dimensions for input",)

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        ports = [port for port in model.main.inputs if _has_zero_batch(port)]

        def apply(edit: Edit) -> None:
            name = fresh_name("batch", used_names(model))
            for port in ports:
                assert port.info is not None
                declared = copy.deepcopy(port.info.type)
                declared.tensor_type.shape.dim[0].dim_param = name
                edit.declare(port, declared)

        if ports:
            repair = Repair("make it a dynamic dimension", apply, "the model takes other inputs than it declared")
            yield Problem(
                "its batch is 0, so it accepts only empty input", repair, note=True, subject=ports[0].value.name
            )


def _has_zero_batch(port: Port) -> bool:
    dims = port.info.type.tensor_type.shape.dim if port.info else []
    if not dims or not dims[0].HasField("dim_value") or dims[0].dim_value or port.value.weight is not None:
        return False
    return not any(node.is_op("Concat") and node.attr("axis") in (0, -len(dims)) for node in port.value.readers)
