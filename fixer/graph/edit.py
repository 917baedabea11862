"""The edits that a repair makes on the view."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from .. import limits
from ..errors import LimitError
from ..files.protos import copied
from . import dtypes, facts, schemas
from .dtypes import Array
from .view import Model, Node, Port, Scope, Value
from .writer import NodeWriter, Operand

Build = Callable[[Value], Value]
_FIRST_IMPORT = 15
SMALL_WEIGHT = 256


def counting(count: int) -> Array:
    """0 up to `count`, as a constant of indices. A model chooses the count, so it is bounded."""
    if count > limits.FOLDED_ELEMENTS:
        raise LimitError(f"a repair needs a constant of {count} elements, and the limit is {limits.FOLDED_ELEMENTS}")
    return np.arange(count, dtype=np.int64)


@dataclass(frozen=True)
class Checkpoint:
    """How the graph stood before a node, so that what is put in there can be taken back."""

    node: Node
    previous: Node | None
    weights: int

    def new_nodes(self) -> list[Node]:
        nodes, node = [], self.previous.following if self.previous else self.node.scope.first
        while node is not None and node is not self.node:
            nodes.append(node)
            node = node.following
        return nodes


class Edit(NodeWriter):
    """New nodes go in at a cursor, which starts just before the node that the rule matched.

    `observe` is told of each existing node before it changes.
    """

    def __init__(self, model: Model, rule: str, node: Node | None, observe: Callable[[Node], None]) -> None:
        self.model = model
        self.touched: dict[Node, None] = {}
        self.wanted_opsets: dict[str, int] = {}
        self.declarations: list[tuple[str, onnx.TypeProto, onnx.TypeProto]] = []
        self.constants: list[tuple[str, onnx.TensorProto, onnx.TensorProto]] = []
        self.changes_facts = False
        self.made: set[Node] = set()
        self.converted: set[Node] = set()
        """The nodes that were taken to a newer opset, changed or not."""
        self.part_ends: list[int] = []
        """Where in `touched` each independent part of the edit ends."""
        self.swapped_results: list[tuple[Value, Value]] = []
        """Results of the main graph or a function that now come from another value."""
        self.unread: set[Node] = set()
        """The nodes that went only because nothing read them any more."""
        self.infer: Callable[[Node], None] = lambda _: None
        self.rule = rule
        self._observe = observe
        self._released: list[Value] = []
        self._kept: set[Value] = set()
        self._reserved: list[Value] = []
        self._stem = node.label if node else "fixed"
        self._origin = node.place if node else None
        self._scope = node.scope if node else model.main
        self._after = node.previous if node else None

    def before(self, node: Node) -> Edit:
        self._scope, self._after, self._origin = node.scope, node.previous, node.place
        return self

    def after(self, node: Node) -> Edit:
        self.touch(node)
        self._scope, self._after = node.scope, node
        return self

    def at_start(self, scope: Scope) -> Edit:
        self._scope, self._after = scope, None
        return self

    def at_end(self, scope: Scope) -> Edit:
        self._scope, self._after = scope, scope.last
        return self

    def touch(self, node: Node) -> None:
        """Call this before changing a node by other means than the methods here."""
        if node not in self.touched:
            if node not in self.made:
                self._observe(node)
            self.touched[node] = None
            self.changes_facts = True

    def end_part(self) -> None:
        """What was touched so far is checked apart from what follows."""
        self.part_ends.append(len(self.touched))

    def checkpoint(self, node: Node) -> Checkpoint:
        return Checkpoint(node, node.previous, len(node.scope.root.weights))

    def rollback(self, checkpoint: Checkpoint) -> None:
        """Remove the nodes and weights that were put in before its node."""
        for node in reversed(checkpoint.new_nodes()):
            self.remove(node)
        del checkpoint.node.scope.root.weights[checkpoint.weights :]

    def prune(self, checkpoint: Checkpoint) -> None:
        """Remove the new nodes that nothing reads."""
        for node in reversed(checkpoint.new_nodes()):
            if not any(map(self.is_read, node.outputs)):
                self.remove(node)

    @contextlib.contextmanager
    def reserving(self, values: Sequence[Value]) -> Iterator[None]:
        """Meanwhile these values count as read, though their readers are yet to come."""
        earlier, self._reserved = self._reserved, [*self._reserved, *values]
        try:
            yield
        finally:
            self._reserved = earlier

    def is_read(self, value: Value) -> bool:
        return bool(value.outputs or value.exports) or value in self._reserved

    def require_opset(self, opset: int, domain: str = "", node: Node | None = None) -> None:
        """Have the model converted to this opset after the sweep. `node` is already written in it."""
        self.wanted_opsets[domain] = max(opset, self.wanted_opsets.get(domain, 0))
        if node is not None:
            self.touch(node)
            node.read_as = opset

    def declare(self, port: Port, declared: onnx.TypeProto) -> None:
        """Change a declaration. Denotations stay where the rank does."""
        assert port.info is not None
        self.declarations.append((port.value.name, copied(port.info.type), declared))
        old, new = port.info.type.tensor_type.shape.dim, declared.tensor_type.shape.dim
        for was, now in zip(old, new) if len(old) == len(new) else ():
            if was.denotation:
                now.denotation = was.denotation
        if port.info.type.denotation:
            declared.denotation = port.info.type.denotation
        port.info.type.CopyFrom(declared)
        self.changes_facts |= port.value.is_input and port.value.scope is self.model.main

    def annotate(self, value: Value, declared: onnx.TypeProto) -> None:
        """Declare a value that has no declaration."""
        port = Port(value, onnx.ValueInfoProto(name=value.name))
        value.scope.annotations.append(port)
        value.claims += (port.info,) if port.info else ()
        self.declare(port, declared)

    def add(self, op: str, *inputs: Operand, **operands: Any) -> Value:
        """Add a node with one output. A keyword becomes an attribute or a constant input, as the opset has it.

        A bare number or array becomes a constant of the type of the operand that it meets.
        """
        return self.add_node(op, inputs, operands).outputs[0]

    def add_node(
        self,
        op: str,
        inputs: Sequence[Operand],
        operands: Mapping[str, Any] | None = None,
        *,
        outputs: int = 1,
        domain: str = "",
        opset: int | None = None,
        overload: str = "",
    ) -> Node:
        """Add a node with any number of outputs, in any domain. `opset` is the one that it is written in."""
        scope, own = self._scope, self._opset(domain, opset)
        schema = schemas.find(op, domain, opset or own)
        is_known = schema or schemas.history(op, domain) or (domain, op, overload) in self.model.functions
        if domain in schemas.STANDARD_DOMAINS and not is_known and not self.model.calls[domain, op, overload]:
            raise ValueError(f"there is no operator {op!r}")
        given, attrs = _inputs_and_attributes(schema, inputs, operands or {})
        values = [self._operand(given, index, schema) for index in range(len(given))]
        name = scope.fresh_name(f"{self._stem}/{op}")
        results = [Value(scope.fresh_name(f"{name}_output"), scope) for _ in range(outputs)]
        node = Node(scope, op, domain, name, values, results)
        node.attrs, node.made_by, node.overload, node.origin = attrs, self.rule, overload, self._origin
        if opset and schema is not schemas.find(op, domain, own):
            node.read_as = opset
        self.adopt(node)
        return node

    def adopt(self, node: Node) -> None:
        """Put a new node in at the cursor."""
        self.place(node)
        self.made.add(node)
        self.touch(node)

    def _operand(self, given: Sequence[Operand], index: int, schema: schemas.Schema | None) -> Value:
        operand = given[index]
        if operand is None or isinstance(operand, Value):
            return operand or Value("", self._scope)
        formal = schema.input(index) if schema else None
        for place, other in enumerate(given):
            is_tied = schema and formal and formal.variable and schema.input(place).variable == formal.variable
            if is_tied and isinstance(other, Value) and other and (dtype := self._type_of(other)):
                return self.constant(operand, dtype)
        if formal and len(formal.dtypes) == 1:
            return self.constant(operand, min(formal.dtypes))
        is_bare_float = not isinstance(operand, np.ndarray | np.generic) and np.ravel(operand)[:1].dtype.kind == "f"
        return self.constant(operand, dtypes.FLOAT if is_bare_float and np.size(operand) else None)

    def _type_of(self, value: Value) -> int:
        for node in self.touched if value.fact is facts.UNKNOWN else ():
            if node in self.made and not node.removed:
                self.infer(node)
        return value.fact.dtype

    def _opset(self, domain: str = "", wished: int | None = None) -> int:
        """The domain's opset. It is imported if it was not, as in a model of only `ai.onnx.ml` operators."""
        root = self._scope.root
        if domain not in root.opsets:
            first = (wished or 1) if domain else _FIRST_IMPORT
            version = max(other.opsets.get(domain, 0) for other in self.model.roots) or first
            for holder in {root, self.model.main}:
                if domain not in holder.opsets:
                    self.model.imports_of(holder).add(domain=domain, version=version)
            self.model.read_imports()
        return root.opsets[domain]

    def place(self, node: Node) -> None:
        self._scope.link(node, self._after)
        self._after = node

    def constant(self, values: Any, dtype: int | None = None) -> Value:
        """A new constant. Python integers become int64."""
        array = np.asarray(values)
        if dtype is None and not isinstance(values, np.ndarray) and (array.dtype.kind == "i" or not array.size):
            dtype = dtypes.INT64
        array = array if dtype is None else dtypes.converted(array, dtype)
        tensor = onnx.numpy_helper.from_array(array)
        # Before opset 9 a Constant holds floats only.
        is_weight = self._opset() < 9 and not self._scope.root.is_function
        value = self.weight(tensor) if is_weight else self.add("Constant", value=tensor)
        value.fact = facts.of_array(array)
        return value

    def weight(self, tensor: onnx.TensorProto) -> Value:
        """A new initializer of the main graph."""
        root = self._scope.root
        value = Value(root.fresh_name(f"{self._stem}/constant"), root)
        value.weight, value.fact = tensor, facts.Fact(tensor.data_type, tuple(tensor.dims))
        root.weights.append(value)
        if self.model.proto.ir_version < 4:
            value.is_input = True
            root.inputs.append(Port(value, onnx.helper.make_tensor_value_info("", tensor.data_type, tensor.dims)))
        return value

    def _write(self, op: str, *inputs: Operand, **operands: Any) -> Value:
        # The first Cast took its type by name.
        if op == "Cast" and self._opset() < 6:
            operands["to"] = dtypes.name(operands["to"]).upper()
        return self.add(op, *inputs, **operands)

    def set_attr(self, node: Node, name: str, value: Any) -> None:
        """None removes the attribute."""
        self.touch(node)
        node.stored_attrs.pop(name, None)
        if value is None:
            node.attrs.pop(name, None)
        else:
            node.attrs[name] = tuple(value) if isinstance(value, list) else value

    def set_op(self, node: Node, op: str, domain: str | None = None) -> None:
        self.touch(node)
        self.model.calls[node.function_key] -= 1
        node.op, node.domain = op, node.domain if domain is None else domain
        self.model.calls[node.function_key] += 1

    def set_input(self, node: Node, index: int, value: Value | None) -> None:
        """None leaves the input out."""
        self.touch(node)
        while len(node.inputs) <= index:
            node.inputs.append(Value("", node.scope))
        self._released.append(node.inputs[index])
        node.inputs[index] = value or Value("", node.scope)
        while value is None and node.inputs and not node.inputs[-1]:
            node.inputs.pop()

    def set_constant(self, node: Node, index: int, array: Array) -> None:
        """Give the node this constant input. A constant with other readers is left to them."""
        value = node.input(index)
        self.touch(node)
        is_shared = value and (len(value.outputs) + value.exports + value.is_input > 1 or value in self._reserved)
        if value is None or value.stored_tensor is None or is_shared:
            self.set_input(node, index, self.before(node).constant(array))
            return
        self.store(value, array)

    def store(self, value: Value, array: Array | onnx.TensorProto) -> None:
        """Change a stored constant for all its readers."""
        old = value.stored_tensor or value.weight
        old = old.values if isinstance(old, onnx.SparseTensorProto) else old
        assert old is not None
        for reader in value.readers:
            self.touch(reader)
        tensor = array if isinstance(array, onnx.TensorProto) else onnx.numpy_helper.from_array(array)
        self.constants.append((value.name, old, tensor))
        self.changes_facts = True
        for field, content in old.ListFields():
            if field.name in ("doc_string", "metadata_props"):
                tensor.MergeFrom(onnx.TensorProto(**{field.name: content}))
        if value.producer is None:
            value.weight = tensor
        else:
            value.producer.attrs["value"] = tensor
        fact = (
            facts.Fact(tensor.data_type, tuple(tensor.dims)) if tensor is array else facts.of_array(np.asarray(array))
        )
        value.fact = fact.with_marks(value.fact.marks)

    def set_operand(self, node: Node, name: str, values: Sequence[int]) -> None:
        """Set a list of integers, as the attribute or the input that this opset has for it."""
        assert node.schema is not None
        if name in node.schema.input_index:
            self.set_constant(node, node.schema.input_index[name], np.array(values, np.int64))
        else:
            self.set_attr(node, name, tuple(values))

    def change_input(self, node: Node, index: int, build: Build, fold: Callable[[Array], Array] | None = None) -> None:
        """Pass an input through the nodes that `build` adds, or apply `fold` where it is a stored constant."""
        value = node.inputs[index]
        if fold is not None and value.stored_tensor is not None and (array := value.constant) is not None:
            self.set_constant(node, index, np.asarray(fold(array)))
        else:
            self.before(node).set_input(node, index, build(value))

    def cast_input(self, node: Node, index: int, dtype: int) -> None:
        fact = node.inputs[index].fact
        if fact.dtype != dtype:
            # A weight in float16 is there to keep the file small.
            is_weight = fact.dtype in (dtypes.FLOAT16, dtypes.BFLOAT16) and (fact.size or 0) > SMALL_WEIGHT
            fold = None if is_weight else lambda array: dtypes.converted(array, dtype)
            self.change_input(node, index, lambda value: self.cast(value, dtype), fold)

    def unsqueeze_input(self, node: Node, index: int, axes: Sequence[int]) -> None:
        self.change_input(node, index, lambda v: self.unsqueeze(v, axes), lambda a: np.expand_dims(a, tuple(axes)))

    def squeeze_input(self, node: Node, index: int, axes: Sequence[int]) -> None:
        self.change_input(node, index, lambda v: self.squeeze(v, axes), lambda a: np.squeeze(a, tuple(axes)))

    def change_output(self, node: Node, index: int, build: Build) -> None:
        """Pass an output through the nodes that `build` adds. The result keeps the output's name and readers."""
        original = node.outputs[index]
        self.after(node)
        # A node without a name goes by that of its output.
        node.origin = node.place
        node.outputs[index] = Value(node.scope.fresh_name(f"{original.name}/inner"), node.scope)
        self._produce(original, build(node.outputs[index]))

    def cast_output(self, node: Node, index: int, dtype: int) -> None:
        self.change_output(node, index, lambda value: self.cast(value, dtype))

    def change_result(self, scope: Scope, index: int, build: Build) -> None:
        """Pass an output of a subgraph through the nodes that `build` adds."""
        if scope.owner is not None:
            self.touch(scope.owner)
        self.at_end(scope)
        self.set_result(scope.outputs[index], build(scope.outputs[index].value))

    def set_result(self, port: Port, value: Value) -> None:
        old = port.value
        self._swap_result(old, value)
        old.exports -= 1
        old.claims = tuple(stated for stated in old.claims if stated is not port.info)
        port.value = value
        value.exports += 1
        value.claims += () if port.info is None else (port.info,)

    def _swap_result(self, old: Value, new: Value) -> None:
        owner = old.scope.owner or new.scope.owner
        if owner is None:
            self.swapped_results.append((old, new))
        else:
            self.touch(owner)

    def redirect(self, old: Value, new: Value, readers: Iterable[Node]) -> None:
        for reader in readers:
            for index, value in enumerate(reader.inputs):
                if value is old:
                    self.set_input(reader, index, new)

    def merge(self, copy: Value, kept: Value) -> None:
        """Remove a value, and give its readers and declarations to one that holds the same."""
        if copy.exports:
            self._swap_result(copy, kept)
        self.redirect(copy, kept, copy.readers)
        for scope in copy.scope.nested() if copy.exports or copy.claims else ():
            for port in (*scope.outputs, *scope.annotations):
                port.value = kept if port.value is copy else port.value
        kept.exports, kept.claims = kept.exports + copy.exports, kept.claims + copy.claims
        copy.exports, copy.removed = 0, True
        if copy.producer is not None and not copy.producer.removed:
            self.remove(copy.producer)

    def replace(self, node: Node, *results: Value) -> None:
        """Remove the node. Its outputs keep their names and readers, and now hold `results`."""
        outputs = list(node.outputs)
        self.touch(node)
        node.outputs.clear()
        given: dict[Value, Value] = {}
        for original, result in zip(outputs, results):
            original.removed = not result
            if original and result:
                self._produce(original, given.get(result, result))
                given[result] = original
        if node.name and outputs[0].producer is not None:
            outputs[0].producer.name = node.name
        self.remove(node)

    def _produce(self, original: Value, result: Value) -> None:
        if result.producer not in self.made or self.is_read(result) or result in self._kept:
            result = self.add("Identity", result)
        self._kept.add(original)
        assert result.producer is not None
        result.producer.outputs[result.producer.outputs.index(result)] = original

    def remove(self, node: Node) -> None:
        """Remove a node whose outputs nobody reads."""
        self.touch(node)
        for body in node.bodies:
            for inner in list(body):
                self.remove(inner)
            for port in body.outputs:
                port.value.exports -= 1
        self._released += node.inputs
        node.inputs.clear()
        for value in node.outputs:
            value.removed = True
        if self._after is node:
            self._after = node.previous
        node.scope.unlink(node)

    def rename(self, value: Value) -> None:
        """Give the value a name that nothing else has."""
        for node in (*value.inputs, *value.readers):
            self.touch(node)
        value.name = value.scope.fresh_name(value.name)

    def release(self, value: Value) -> None:
        """It goes with this edit, and what computes it, unless something reads it by then."""
        self._released.append(value)

    def finish(self) -> None:
        """Remove what only the changed nodes had read."""
        while self._released:
            value = self._released.pop()
            if not value or value.removed or value.outputs or value.exports or value.is_input:
                continue
            producer = value.producer
            if producer is None:
                value.removed = True
            elif not any(output.outputs or output.exports for output in producer.outputs):
                self.unread.update([] if producer in self.touched else [producer])
                self.remove(producer)


def _inputs_and_attributes(
    schema: schemas.Schema | None, inputs: Sequence[Operand], operands: Mapping[str, Any]
) -> tuple[list[Operand], dict[str, Any]]:
    """Each keyword goes where this version of the operator has it."""
    given, attrs = list(inputs), dict[str, Any]()
    for name, operand in operands.items():
        if schema and name not in schema.attributes and name in schema.input_index:
            index = schema.input_index[name]
            given += [None] * (index + 1 - len(given))
            given[index] = operand
        elif isinstance(operand, np.ndarray):
            attrs[name] = onnx.numpy_helper.from_array(operand)
        elif operand is not None:
            attrs[name] = tuple(operand) if isinstance(operand, list) else operand
    while given and given[-1] is None and (schema is None or len(given) > schema.input_counts[0]):
        given.pop()
    return given, attrs
