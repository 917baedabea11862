from __future__ import annotations

import copy
from collections.abc import Iterator

import onnx

from fixer.plugin import FAULTY, Context, Model, ModelRule, Phase, Port, Problem, Repair


class UntypedValue(ModelRule):
    """An input or output of the model lacks its type or its rank, or an annotation lacks its element type.

    What is missing is filled in from inference. An input that says too little is refused.

        before: => (hidden)
        after:  => (float[batch, 8] hidden)

    Safety: safe.
    """

    name = "untyped-value"
    stage = "facts"
    order = Phase.WIDENING
    cures = (
        "Field 'type' of 'value_info' is required but missing",
        "Field 'shape' of 'type' is required but missing",
        "Invalid tensor data type 0",
    )

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for scope in model.main.nested():
            public = {*scope.inputs, *scope.outputs} if scope is model.main else set()
            for port in (*scope.inputs, *scope.outputs, *scope.annotations):
                value = port.value
                if port.info is None or value.removed or not value.is_defined or value.fact.marks & FAULTY:
                    continue
                if lacking := _lacking(port.info.type, whole=port in public):
                    yield _problem(port, lacking, context, whole=port in public)


def _lacking(declared: onnx.TypeProto, *, whole: bool) -> str:
    if not declared.HasField("tensor_type"):
        return "type" if whole and not declared.WhichOneof("value") else ""
    if not declared.tensor_type.elem_type:
        return "element type"
    return "rank" if whole and not declared.tensor_type.HasField("shape") else ""


def _problem(port: Port, lacking: str, context: Context, *, whole: bool) -> Problem:
    assert port.info is not None
    value, declared = port.value, copy.deepcopy(port.info.type)
    inferred = context.claims.declaration(value.fact)
    if not declared.HasField("tensor_type"):
        declared = inferred
    else:
        declared.tensor_type.elem_type = declared.tensor_type.elem_type or value.fact.dtype
        if not declared.tensor_type.HasField("shape") and value.fact.shape is not None:
            declared.tensor_type.shape.CopyFrom(inferred.tensor_type.shape)
    message = f"{value.name!r} is declared without its {lacking}"
    if _lacking(declared, whole=whole):
        return Problem(
            f"{message}, which cannot be inferred", advice="declare it", scope=value.scope, subject=value.name
        )
    repair = Repair(f"declare it {value.fact}", lambda edit: edit.declare(port, declared))
    return Problem(message, repair, scope=value.scope, subject=value.name)
