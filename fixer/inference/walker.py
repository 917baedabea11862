"""Infers nodes one at a time, from the facts of their inputs."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Any, Protocol

import onnx

from .. import limits
from ..errors import LimitError
from ..graph import dtypes, facts
from ..graph.attributes import decode
from ..graph.facts import ASSUMED, FAULTY, FED, OVERRIDABLE, UNKNOWN, Fact
from ..graph.schemas import Schema
from ..graph.view import Fault, Model, Node, Scope, Value
from ..sizes import algebra
from ..sizes.algebra import Dim
from . import attribute_values, contracts, operators, ranges
from .call import HANDLERS, Broken, Call, Undecided
from .fallback import ask_onnx
from .symbols import Symbols

# Handlers index into attributes and shapes that an untrusted model chose.
_MALFORMED = (ArithmeticError, LookupError, TypeError, ValueError, AttributeError)
_TOO_MANY = "nested loops or function calls multiply past the limit on inferred nodes"
_RANGED_TYPES = (dtypes.INT32, dtypes.INT64)
_DEPENDS_ON_SIZES = ("rank", "axis", "shape")


class Foreign(Protocol):
    """What is known about operators that ONNX has no schema for."""

    operators: frozenset[str]

    def output_types(self, node: Node) -> tuple[int, ...]: ...


class Inference:
    lets_handlers_raise = False
    """The tests set this, so that a broken handler does not pass for one that knows too little."""

    def __init__(self, model: Model, *, trust_defaults: bool = True, foreign: Foreign | None = None) -> None:
        """`trust_defaults` takes an initializer that a caller may override at its stored value."""
        self.model = model
        self.foreign = foreign
        self.symbols = Symbols()
        self.frames: tuple[Node, ...] = ()
        """The function calls that are being inferred, outermost first."""
        self.pinned: dict[Value, Fact] = {}
        self.journal: list[tuple[Any, str, Any]] | None = None
        self._trust_defaults = trust_defaults
        nodes = sum(model.calls.values())
        self._budget = limits.INFERRED_NODES + limits.INFERENCES_PER_NODE * nodes

    def record(self, target: Any, field: str, content: Any) -> None:
        """Set a field so that a trial can put it back."""
        if self.journal is not None:
            self.journal.append((target, field, getattr(target, field)))
            if field == "fact":
                content = self.pinned.get(target, content)
        setattr(target, field, content)

    def start(self) -> None:
        """Give the main graph's inputs and weights their facts."""
        main = self.model.main
        if self.model.functions and self._size_with_calls(main, {}, 0) > self._budget:
            raise LimitError(_TOO_MANY)
        self.symbols.start(main)
        for port in main.inputs:
            if port.info is not None and (port.value.weight is None or not self._trust_defaults):
                port.value.fact = fact = self._input_fact(port.info)
                with contextlib.suppress(*_MALFORMED):
                    if fact.dtype in _RANGED_TYPES:
                        port.value.fact = dataclasses.replace(fact, range=ranges.of_input(port.value))
        self._read_weights(main)

    def _size_with_calls(self, root: Scope, known: dict[Scope, int], depth: int) -> int:
        """Recursion and deep calls count as nothing here. Inferring them is refused."""
        if root not in known and depth <= limits.NESTING_DEPTH:
            known[root] = 0
            called = [node.function for node in root.nested_nodes()]
            known[root] = sum(self._size_with_calls(f, known, depth + 1) + 1 if f else 1 for f in called)
        return known.get(root, 0)

    def _input_fact(self, info: onnx.ValueInfoProto) -> Fact:
        dims = info.type.tensor_type.shape.dim
        axes = iter([i for i, dim in enumerate(dims) if not dim.HasField("dim_value") or dim.dim_value < 0])
        places = itertools.count()

        def dim_of(dim: onnx.TensorShapeProto.Dimension) -> Dim:
            if not dims:
                # Elements of a sequence may differ from each other.
                return self.symbols.inner((info.name, next(places)))
            return self.symbols.of_input(dim, f"{info.name}[{next(axes)}]")

        return facts.from_type(info.type, dim_of).with_marks(FED)

    def _read_weights(self, scope: Scope) -> None:
        for value in scope.weights:
            if value.weight is not None and value.fact is UNKNOWN:
                fact = self.tensor_fact(value.weight)
                value.fact = fact.with_marks(OVERRIDABLE) if value.is_overridable else fact
            if value.is_overridable and not self._trust_defaults:
                value.fact = value.fact.without_value()

    def tensor_fact(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Fact:
        dense = tensor if isinstance(tensor, onnx.TensorProto) else tensor.values
        shape = tuple(tensor.dims)
        if min(shape, default=0) < 0 or not dtypes.is_known(dense.data_type):
            return UNKNOWN
        readable = dense is tensor and dense.data_type in operators.FOLLOWED_TYPES
        small = readable and math.prod(shape) <= limits.CONSTANT_ELEMENTS
        return Fact(dense.data_type, shape, self.model.read_array(dense) if small else None)

    def enter(self, scope: Scope, inputs: Sequence[Fact]) -> None:
        for port, fact in zip(scope.inputs, inputs):
            self.record(port.value, "fact", fact)
        self._read_weights(scope)

    def run(self, scope: Scope, inputs: Sequence[Fact] = ()) -> list[Fact]:
        self.enter(scope, inputs)
        for node in scope:
            self.infer(node)
        return [port.value.fact for port in scope.outputs]

    def infer(self, node: Node) -> None:
        """Set the facts of the node's outputs, its fault and its conditions."""
        self._budget -= 1
        if self._budget < 0:
            raise LimitError(_TOO_MANY)
        call = Call(self, node)
        fault, results, types = self._outcome(call)
        if fault is not None and fault.kind in _DEPENDS_ON_SIZES and node.scope.is_dead:
            fault, call.marks = None, FAULTY
        marks = call.marks | (FAULTY if fault else 0)
        for fact in call.facts:
            if fact is not None:
                marks |= fact.marks
        for index, value in enumerate(node.outputs):
            fact = results[index] if index < len(results) else UNKNOWN
            self.record(value, "fact", self._completed(call, fact, types[index] if index < len(types) else 0, marks))
            if value.fact.value is None and value.fact.dtype in _RANGED_TYPES and not marks & FAULTY:
                self._give_range(node, index)
        if fault is not None or node.fault is not None:
            self.record(node, "fault", fault)
        if call.conditions or node.conditions:
            self.record(node, "conditions", tuple(call.conditions))

    def _completed(self, call: Call, fact: Fact, schemas_type: int, marks: int) -> Fact:
        """A handler's fact, with the type that the schema settles and the marks of the inputs."""
        dtype = fact.dtype or (schemas_type if fact.element is None else 0)
        kind = "tensor" if dtype and fact.kind == "unknown" else fact.kind
        shape = fact.shape and self._bounded(call, fact.shape)
        return Fact(dtype, shape, fact.value, marks | fact.marks, kind, fact.element, fact.items)

    def _give_range(self, node: Node, index: int) -> None:
        value = node.outputs[index]
        with contextlib.suppress(*_MALFORMED):
            if found := ranges.within_type(ranges.of_result(node, index, ranges.of), value.fact.dtype):
                self.record(value, "fact", dataclasses.replace(value.fact, range=found))

    def _bounded(self, call: Call, shape: facts.Shape) -> facts.Shape | None:
        if len(shape) > limits.RANK:
            return None
        for dim in shape:
            if type(dim) is not int or not 0 <= dim < 1 << 63:
                return tuple([dim if _is_usable(dim) else call.fresh() for dim in shape])
        return shape

    def _outcome(self, call: Call) -> tuple[Fault | None, Sequence[Fact], tuple[int, ...]]:
        node = call.node
        schema = node.schema
        if schema is None and (function := node.function) is not None:
            return None, self._call_function(call, function), ()
        if fault := self._form_fault(node, schema):
            return fault, (), ()
        types: tuple[int, ...] = ()
        try:
            if schema is not None:
                fault, types = contracts.bind_types(
                    schema, tuple(map(contracts.type_key, call.facts)), len(node.outputs)
                )
                if node.op in contracts.OPERANDS:
                    self._check_operands(call)
            if fault:
                call.facts = [fact and fact.without_value() for fact in call.facts]
            results = self._results(call, types)
        except Broken as broken:
            return fault or broken.fault, (), types
        if schema is not None and fault is None and not all(types):
            fault = _result_type_fault(node, schema, results)
        return fault, results, types

    def _form_fault(self, node: Node, schema: Schema | None) -> Fault | None:
        """What is wrong with the node whatever it reads."""
        if schema is None:
            is_foreign = self.foreign is not None and node.op in self.foreign.operators
            return None if is_foreign else contracts.operator_fault(node, schema)
        fault = contracts.operator_fault(node, schema) or contracts.form_fault(node, schema)
        return fault or (attribute_values.fault(node) if node.attrs and node.op != "Constant" else None)

    def _check_operands(self, call: Call) -> None:
        for index, operand, forgiven in contracts.rank_mismatches(call.node):
            if forgiven and operand.rank == 0 and all(v.stored_tensor for v in call.node.inputs if v):
                # The checker looks at some ranks only when every operand is a constant.
                try:
                    ask_onnx(call, as_checker=True)
                except Broken:
                    forgiven = False
            if not forgiven:
                raise Broken(contracts.operand_fault(call.node, index, operand))

    def _results(self, call: Call, types: tuple[int, ...]) -> Sequence[Fact]:
        node = call.node
        handler = HANDLERS.get((node.domain, node.op))
        if node.is_opaque:
            node.is_opaque = False
        if handler is not None:
            try:
                results = handler(call)
                results = [results] if isinstance(results, Fact) else results
                if node.schema is None and self.foreign:
                    told = itertools.chain(self.foreign.output_types(node), itertools.repeat(0))
                    return [fact.with_dtype(dtype) if dtype else fact for fact, dtype in zip(results, told)]
                return results
            except Undecided:
                call.conditions.clear()
            except _MALFORMED:
                if self.lets_handlers_raise:
                    raise
                call.conditions.clear()
        if node.schema is None:
            call.marks |= ASSUMED
            node.is_opaque = True
            for body in node.bodies:
                self.run(body, [self.declared(port.value) for port in body.inputs])
            return [self.declared(value) for value in node.outputs]
        try:
            mistyped = contracts.bind_types(node.schema, tuple(map(contracts.type_key, call.facts)), len(types))[0]
            return () if mistyped else ask_onnx(call)
        except (*_MALFORMED, RuntimeError):
            return ()

    def declared(self, value: Value) -> Fact:
        """What the model declares of a value that cannot be inferred."""
        places = itertools.count()

        def dim_of(dim: onnx.TensorShapeProto.Dimension) -> Dim:
            key: Hashable = (self.frames, value, next(places))
            return self.symbols.named.get(dim.dim_param) or self.symbols.inner(key)

        stated = next((stated for stated in value.claims if stated.type.WhichOneof("value")), None)
        return (UNKNOWN if stated is None else facts.from_type(stated.type, dim_of)).with_marks(ASSUMED)

    def _call_function(self, call: Call, function: Scope) -> Sequence[Fact]:
        node = call.node
        if len(self.frames) >= limits.NESTING_DEPTH or any(frame.function is function for frame in self.frames):
            raise LimitError(f"{function.title} calls itself, or calls nest deeper than {limits.NESTING_DEPTH}")
        self.bind(node, function)
        self.frames += (node,)
        try:
            given = [UNKNOWN if fact is None else fact for fact in call.facts]
            results = self.run(function, given + [UNKNOWN] * len(function.inputs))
        finally:
            self.frames = self.frames[:-1]
        return results

    def bind(self, node: Node | None, function: Scope) -> None:
        """Give the function the attributes of one call."""
        assert isinstance(function.source, onnx.FunctionProto)
        bindings = {attribute.name: decode(attribute) for attribute in function.source.attribute_proto}
        if node is not None:
            bindings.update({name: value for name in node.attrs if (value := node.attr(name)) is not None})
        self.record(function, "bindings", bindings)
        for index, port in enumerate(function.inputs):
            self.record(port.value, "is_absent", node is not None and node.input(index) is None)


def _is_usable(dim: Dim) -> bool:
    return 0 <= dim < 1 << 63 if isinstance(dim, int) else algebra.complexity(dim) <= limits.EXPRESSION_TERMS


def _result_type_fault(node: Node, schema: Schema, results: Sequence[Fact]) -> Fault | None:
    for index, fact in enumerate(results[: len(node.outputs)]):
        if not contracts.allows(schema.output(index), contracts.type_key(fact)):
            return Fault("type", f"{node.op} at opset {node.opset} cannot give {fact.type_name}")
    return None
