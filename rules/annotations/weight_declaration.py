from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import onnx

from fixer.plugin import Context, Edit, Model, ModelRule, Phase, Problem, Repair, declared_text


class WeightDeclaration(ModelRule):
    """A weight is also listed as an input, with another type or shape than its data has.

        before: (double[6, 3] w) <float[6, 3] w>
        after:  (float[6, 3] w) <float[6, 3] w>

    Safety: safe. The nodes are held against the data.
    """

    name = "weight-declaration"
    order = Phase.WIDENING
    cures = ("Inferred elem type differs from existing elem type",)

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for port in model.main.inputs:
            weight = port.value.weight
            if (
                port.info is None
                or not isinstance(weight, onnx.TensorProto)
                or not port.info.type.HasField("tensor_type")
            ):
                continue
            declared, true = (
                port.info.type.tensor_type,
                onnx.helper.make_tensor_type_proto(weight.data_type, weight.dims),
            )
            sizes = [
                dim.dim_value if dim.HasField("dim_value") else size
                for dim, size in zip(declared.shape.dim, weight.dims)
            ]
            fits = not declared.HasField("shape") or (
                len(declared.shape.dim) == len(weight.dims) and sizes == weight.dims
            )
            if not fits or declared.elem_type not in (0, weight.data_type):
                message = f"it is declared {declared_text(port.info.type)}, and its data is {declared_text(true)}"
                repair = Repair("declare what the data is", partial(Edit.declare, port=port, declared=true))
                yield Problem(message, repair, subject=port.value.name)
