from __future__ import annotations

from collections.abc import Iterator

import onnx

from fixer.plugin import Context, Model, ModelRule, Phase, Problem, Repair, dtypes


class IrVersion(ModelRule):
    """The IR version is missing, too old for the content, or newer than the checker or the runtime knows.

    Opset imports need IR 3, initializers that are no inputs IR 4, local functions IR 8, and the narrowest types IR 9
    or more. A stamp that is too new is lowered; verification then shows whether the content needed it.

        before: ir_version: 3, with initializers that are no inputs
        after:  ir_version: 4

    Safety: safe. No node changes.
    """

    name = "ir-version"
    order = Phase.VERSIONS
    cures = (
        "in initializer but not in graph input",
        "is higher than the checker's",
        "Unsupported model IR version",
        "requires IR version >=",
    )

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        declared = model.proto.ir_version
        newest = context.newest_ir_version(onnx.IR_VERSION)
        wanted, reason = declared, ""
        if declared > newest:
            wanted, reason = newest, f"the checker and the targets stop at {newest}"
        elif declared <= 0:
            wanted = min(max(onnx.helper.find_min_ir_version_for(model.proto.opset_import, True), 4), newest)
            wanted, reason = max(wanted, 8 if model.functions else 0), "it must be set"
        elif declared < 8 and model.functions:
            wanted, reason = 8, "local functions need 8"
        elif declared < 4 and any(not value.is_input for scope in model.scopes() for value in scope.weights):
            wanted, reason = 4, "initializers that are no inputs need 4"
        elif declared < 3:
            wanted, reason = 3, "opset imports need 3"
        if 0 < declared < onnx.IR_VERSION:
            needed, name = max(
                ((dtypes.IR_VERSIONS.get(name, 0), name) for name in _stored_types(model)), default=(0, "")
            )
            wanted, reason = (needed, f"{name} needs {needed}") if wanted < needed <= newest else (wanted, reason)
        if reason:
            repair = Repair(f"set it to {wanted}", lambda _: setattr(model.proto, "ir_version", wanted))
            yield Problem(f"the IR version is {declared}, and {reason}", repair)


def _stored_types(model: Model) -> set[str]:
    found = set()
    for scope in model.scopes():
        ports = (*scope.inputs, *scope.outputs, *scope.annotations)
        found |= {port.info.type.tensor_type.elem_type for port in ports if port.info}
        found |= {value.weight.data_type for value in scope.weights if isinstance(value.weight, onnx.TensorProto)}
        tensors = (value for node in scope for value in node.attrs.values() if isinstance(value, onnx.TensorProto))
        found |= {tensor.data_type for tensor in tensors}
    return set(map(dtypes.name, found))
