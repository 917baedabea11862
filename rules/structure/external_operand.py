from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import onnx

from fixer.plugin import Context, Edit, Model, ModelRule, Phase, Problem, Repair, needs_contents


class ExternalOperand(ModelRule):
    """A small operand that shape inference must read, such as the shape of a Reshape, lies in external data.

    Saving with `size_threshold=0` does this. The tensor moves into the model, and all others stay where they are.

        before: shape = int64[2] in model.onnx.data
        after:  shape = int64[2] {-1, 12}

    Safety: safe.
    """

    name = "external-operand"
    stage = "facts"
    order = Phase.FORM
    cures = ("Cannot parse data from external tensors",)

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for scope in model.scopes():
            constants = [node.outputs[0] for node in scope if node.op == "Constant" and node.outputs]
            for value in (*scope.weights, *constants):
                tensor, array = value.stored_tensor or value.weight, value.fact.numbers
                if (
                    array is None
                    or not isinstance(tensor, onnx.TensorProto)
                    or tensor.data_location != onnx.TensorProto.EXTERNAL
                ):
                    continue
                if any(needs_contents(reader, reader.inputs.index(value)) for reader in value.readers):
                    repair = Repair("store it in the model", partial(Edit.store, value=value, array=array))
                    message = f"shape inference needs {value.name!r}, which lies in external data"
                    yield Problem(message, repair, scope=scope, subject=value.name)
