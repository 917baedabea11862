"""Changes a type along the whole graph, for `--without int64`, with a conversion only where the spec needs one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import onnx

from ..building.builder import Builder
from ..files.protos import copied
from ..graph import dtypes
from ..graph.dtypes import Array
from ..graph.edit import Edit
from ..graph.view import Model, Node, Port, Scope, Value
from ..rewriter.context import Context
from ..rewriter.rule import Meaning, ModelRule, Phase, Problem, Repair
from ..text import counted

_TYPE_ATTRIBUTES = {"Cast": "to", **dict.fromkeys(("EyeLike", "RandomNormal", "RandomUniform"), "dtype")}
_TYPE_ATTRIBUTES |= dict.fromkeys(("RandomNormalLike", "RandomUniformLike", "Bernoulli"), "dtype")
# For these, a number past the end of the type does what that end does.
_SATURATING = ("Slice", "Min", "Max", "Clip", "Where", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
# Narrow integers wrap around, or carry a scale, so only these keep their meaning in a wider type.
_MOVING = ("Gather", "Slice", "Reshape", "Transpose", "Concat", "Squeeze", "Unsqueeze", "Flatten", "Expand", "Tile")
_MOVING_OR_COMPARING = (*_MOVING, *_SATURATING, "Identity", "Split", "Pad", "Equal", "Trilu", "Cast", "GatherElements")


class WithoutTypes(ModelRule):
    name = "without"
    stage = "facts"
    order = Phase.SPECIFIC
    is_lowering = True

    def __init__(self, substitutes: Mapping[int, int]) -> None:
        self._substitutes = substitutes

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for old, new in sorted(self._substitutes.items()):
            passing = [node for scope in model.main.nested() for node in scope if _passes_through_bodies(node, old)]
            for node in passing:
                repair = Repair(
                    f"pass {dtypes.name(new)}", partial(_convert_ports, node, old, new), meaning=Meaning.WHOLE_MODEL
                )
                yield Problem(f"the model must do without {dtypes.name(old)}", repair, node=node)
            if passing:
                return
            conversion = _Conversion(model, old, new)
            if conversion.nodes or conversion.ports:
                summary = f"compute {counted(len(conversion.nodes), 'node')} in {dtypes.name(new)}"
                repair = Repair(summary, conversion.apply, meaning=Meaning.WHOLE_MODEL)
                yield Problem(f"the model must do without {dtypes.name(old)}", repair)
                return
            for node, reason in conversion.obstacles.items():
                message = f"the model must do without {dtypes.name(old)}, and {reason}"
                yield Problem(message, advice="export it in another way, or allow the type", node=node)


def _passed(node: Node, body: Scope) -> tuple[list[Port], list[Port]]:
    """The body's inputs and results, without the count and the condition of a Loop, whose types are fixed."""
    return (body.inputs[2:], body.outputs[1:]) if node.op == "Loop" else (body.inputs, body.outputs)


def _is_of(value: Value, dtype: int) -> bool:
    return value.fact.kind == "tensor" and value.fact.dtype == dtype


def _passes_through_bodies(node: Node, old: int) -> bool:
    return node.is_op("If", "Loop", "Scan") and not node.fault and any(_is_of(value, old) for value in node.outputs)


def _convert_ports(node: Node, old: int, new: int, edit: Edit) -> None:
    """With Casts on both sides of each port, which the conversion of the other nodes then removes."""
    edit.touch(node)
    for body in node.bodies:
        inputs, results = _passed(node, body)
        for port in (port for port in inputs if _is_of(port.value, old)):
            edit.cast_input(node, body.inputs.index(port), new)
            for result in (each for each in body.outputs if each.value is port.value):
                edit.set_result(result, edit.at_end(body).add("Identity", port.value))
                result.value.fact = port.value.fact
            _convert_input(edit, body, port, new)
        for port in (port for port in results if _is_of(port.value, old)):
            edit.set_result(port, edit.at_end(body).cast(port.value, new))
            _declare(edit, port, new)
    for index in (index for index, value in enumerate(node.outputs) if _is_of(value, old)):
        edit.cast_output(node, index, old)
    edit.changes_facts = True


def _declare(edit: Edit, port: Port, dtype: int) -> None:
    assert port.info is not None
    declared = copied(port.info.type)
    declared.tensor_type.elem_type = dtype
    edit.declare(port, declared)


def _convert_input(edit: Edit, scope: Scope, port: Port, dtype: int) -> Value:
    """Returns the Cast back, which its readers get."""
    value, readers = port.value, port.value.readers
    back = edit.at_start(scope).cast(value, value.fact.dtype)
    back.fact, value.fact = value.fact, value.fact.with_dtype(dtype)
    edit.redirect(value, back, readers)
    _declare(edit, port, dtype)
    return back


class _Conversion:
    """Each node that can take the new type is written anew, with a Cast back for its readers.

    Those that are written anew too read past that Cast, which then goes.
    """

    def __init__(self, model: Model, old: int, new: int) -> None:
        self._main, self._old, self._new = model.main, old, new
        self._twins: dict[Value, Value] = {}
        self._shared: dict[Value, Value] = {}
        """Conversions of values that keep their type."""
        self._sizes = _sizes(model.main) if old == dtypes.INT64 else set()
        self.obstacles: dict[Node, str] = {}
        self.nodes = [node for scope in self._main.nested() for node in scope if self._is_due(node)]
        ports = (*self._main.inputs, *self._main.outputs)
        self.ports = [
            port for port in ports if _is_of(port.value, self._old) and not (port.value.is_input and port.value.weight)
        ]

    def _operands(self, node: Node) -> list[int]:
        """The inputs that change their type."""
        schema, outputs = node.schema, [value for value in node.outputs if value]
        if schema is None or node.bodies or node.fault or node.is_op("Shape", "Size", "CastLike"):
            return []
        if any(value.fact.kind != "tensor" for value in outputs) or self._sizes.issuperset(outputs):
            return []
        if self._old not in (dtypes.INT64, *dtypes.FLOATS) and not node.is_op(*_MOVING_OR_COMPARING):
            return []
        inputs = enumerate(node.inputs[:1] if node.op == "Slice" else node.inputs)
        return [i for i, value in inputs if value and _is_of(value, self._old) and self._new in schema.input(i).dtypes]

    def _is_due(self, node: Node) -> bool:
        if node.is_op("Cast", "ConstantOfShape", *_TYPE_ATTRIBUTES):
            return self._makes_old(node)
        if self._has_unfit_constant(node):
            self.obstacles[node] = f"it has a constant that {dtypes.name(self._new)} cannot hold"
            return False
        return bool(self._operands(node))

    def _has_unfit_constant(self, node: Node) -> bool:
        is_whole = self._new not in dtypes.FLOATS
        return is_whole and any(self._converted(node.inputs[index], node) is False for index in self._operands(node))

    def _takes(self, reader: Node, value: Value) -> bool:
        is_operand = any(reader.inputs[index] is value for index in self._operands(reader))
        return reader.is_op("Cast", "Shape", "Size") or (is_operand and not self._has_unfit_constant(reader))

    def _makes_old(self, node: Node) -> bool:
        """Whether it is told to give the old type, and a reader could take the new one."""
        output = node.outputs[0]
        is_exact = self._old in (dtypes.INT64, *dtypes.FLOATS) or node.op == "ConstantOfShape"
        if not _is_of(output, self._old) or output in self._sizes or not is_exact:
            return False
        return bool(output.exports and output.scope is self._main) or any(
            self._takes(r, output) for r in output.readers
        )

    def _converted(self, value: Value, reader: Node) -> Array | bool | None:
        """A stored value in the new type. False if it does not fit, and None for any other value."""
        tensor = value.stored_tensor
        array = value.constant if tensor is None else value.scope.model.read_array(tensor)
        if array is None:
            return None
        if self._new in dtypes.FLOATS:
            largest = np.finfo(np.float32).max
            array = np.where(np.isfinite(array), np.clip(array.astype(np.float64), -largest, largest), array)
        elif not dtypes.fits(array, self._new):
            if not reader.is_op(*_SATURATING):
                return False
            array = np.clip(array, *(np.iinfo(np.int32).min * bool(array.min() < 0), np.iinfo(np.int32).max))
        return dtypes.converted(array, self._new)

    def apply(self, edit: Edit) -> None:
        for port in (port for port in self.ports if port in self._main.inputs):
            self._twins[_convert_input(edit, self._main, port, self._new)] = port.value
        for node in self.nodes:
            self._convert_node(edit, node)
        for port in (port for port in self.ports if port in self._main.outputs):
            self._convert_output(edit, port)
        for value, twin in self._twins.items():
            for reader in (reader for reader in value.readers if reader.is_op("Cast", "Shape", "Size")):
                edit.redirect(value, twin, [reader])
            edit.release(value)
        edit.changes_facts = True

    def _twin(self, op: Builder, value: Value, reader: Node) -> Value:
        if known := self._twins.get(value) or self._shared.get(value):
            return known
        if isinstance(array := self._converted(value, reader), np.ndarray):
            made = op.constant(array)
        else:
            source = value.producer.inputs[0] if value.producer and value.producer.is_op("Cast") else value
            made = (
                source
                if source.fact.dtype == self._new and dtypes.holds(self._old, self._new)
                else op.cast(value, self._new)
            )
        if value.scope is reader.scope and not reader.is_op(*_SATURATING):
            self._shared[value] = made
        return made

    def _convert_node(self, edit: Edit, node: Node) -> None:
        op, operands = Builder(edit, node), self._operands(node)
        changes: dict[str, Any] = {}
        if node.op == "ConstantOfShape":
            changes["value"] = dtypes.converted(onnx.numpy_helper.to_array(node.attr("value")), self._new)
        elif node.op in _TYPE_ATTRIBUTES:
            changes[_TYPE_ATTRIBUTES[node.op]] = self._new
        inputs = [self._twin(op, v, node) if i in operands else node.input(i) for i, v in enumerate(node.inputs)]
        is_idle = node.op == "Cast" and inputs[0] is not None and inputs[0].fact.dtype == self._new
        results = [op.Identity(inputs[0])] if is_idle else op.copy(node, inputs, **changes)
        if results[0].producer is not None:
            results[0].producer.is_narrowed = self._old == dtypes.INT64
        outputs, returned = list(node.outputs), list(results)
        for index, (output, result) in enumerate(zip(outputs, results)):
            if output and result.fact.dtype != output.fact.dtype:
                self._twins[output], returned[index] = result, op.Cast(result, to=self._old)
        edit.before(node).replace(node, *returned)
        # The Cast back has taken the node's name, which belongs to what computes.
        if outputs[0] in self._twins and outputs[0].producer and results[0].producer:
            outputs[0].producer.name, results[0].producer.name = results[0].producer.name, outputs[0].producer.name

    def _convert_output(self, edit: Edit, port: Port) -> None:
        value = port.value
        if not value.is_input:
            twin = (
                edit.at_end(self._main).add("Identity", self._twins[value])
                if value in self._twins
                else edit.at_end(self._main).cast(value, self._new)
            )
            value.name, twin.name = twin.name, value.name
            edit.set_result(port, twin)
        _declare(edit, port, self._new)


def _sizes(main: Scope) -> set[Value]:
    """The values that only serve as shapes, bounds and axes, for which the spec wants int64."""
    found: set[Value] = set()

    def takes_as_size(reader: Node, value: Value) -> bool:
        if reader.schema is None or reader.is_op("Shape", "Size", "GatherND", "ScatterND", "Loop", "Trilu"):
            return False
        indices = [index for index, each in enumerate(reader.inputs) if each is value]
        is_bound = all(reader.schema.input(i).dtypes == {dtypes.INT64} or (reader.op == "Slice" and i) for i in indices)
        return is_bound or found.issuperset(reader.outputs)

    for scope in reversed(list(main.nested())):
        for node in reversed(list(scope)):
            found.update(
                v
                for v in node.outputs
                if not v.exports and all(takes_as_size(r, v) for r in v.readers) and v.fact.dtype == dtypes.INT64
            )
    return found
