"""A copy of a model, in which one mix of precisions is written."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx
from onnx import GraphProto, NodeProto, TensorProto

from ...files.protos import copied
from ...graph import attributes, schemas
from ...graph.dtypes import Array
from ...graph.region import reads
from .scopes import given_to, subgraphs

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
DYNAMIC = "DynamicQuantizeLinear"
_OPSET_WITH_16_BITS = 21
_OPSET_WITH_CHANNELS, _ITS_IR_VERSION = 13, 7
_OPSET_WITH_8_BITS = 10

_Scope = tuple[tuple[str, int], ...]
"""The way to a subgraph: for each level, the first output of the node that holds it, and its place in that node."""


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((attributes.decode(each) for each in node.attribute if each.name == name), default)


def set_attribute(node: NodeProto, name: str, value: int | None) -> None:
    kept = [each for each in node.attribute if each.name != name]
    node.ClearField("attribute")
    node.attribute.extend(kept if value is None else [*kept, onnx.helper.make_attribute(name, value)])


def operand(node: NodeProto, index: int) -> str:
    return node.input[index] if index < len(node.input) else ""


class MixDraft:
    """A search writes a hundred mixes of one model, so it edits protos, and infers nothing.

    A node is known by its first output. The nodes of subgraphs stand among the others, so all names must differ.
    """

    def __init__(
        self, model: onnx.ModelProto, read: Callable[[TensorProto], Array], types: Mapping[str, int] | None = None
    ) -> None:
        """`types` are those of the model's values, as far as they are known."""
        self.model, self._read, self.types = model, read, types or {}
        versions = (entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
        self.opset = next(versions, _OPSET_WITH_CHANNELS)
        self.exports: set[str] = set()
        self.constants: dict[str, TensorProto] = {}
        self._producers: dict[str, NodeProto] = {}
        self._readers: dict[str, list[NodeProto]] = defaultdict(list)
        self._places: dict[str, int] = {}
        self._scopes: dict[str, _Scope] = {}
        self._names: set[str] = set()
        self._retyped: dict[str, int] = {}
        self._idle: dict[int, NodeProto] = {}
        self._take(model.graph, ())

    def _take(self, graph: GraphProto, scope: _Scope) -> None:
        self.exports.update(info.name for info in graph.output)
        self.constants.update({tensor.name: tensor for tensor in graph.initializer})
        self._scopes.update(dict.fromkeys(given_to(graph), scope))
        self._names.update(given_to(graph))
        for node in graph.node:
            own = copied(node)
            for place, (body, emptied) in enumerate(zip(subgraphs(node), subgraphs(own))):
                self._take(body, (*scope, (_first_output(node), place)))
                emptied.ClearField("node")
            self._scopes.update(dict.fromkeys(filter(None, node.output), scope))
            self.put(own)
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.constants[node.output[0]] = node.attribute[0].t

    @property
    def nodes(self) -> list[NodeProto]:
        return list({id(node): node for node in self._producers.values() if id(node) not in self._idle}.values())

    def of_type(self, *ops: str) -> list[NodeProto]:
        return [node for node in self.nodes if node.op_type in ops]

    def producer(self, name: str, op: str = "") -> NodeProto | None:
        node = self._producers.get(name)
        return node if node is not None and op in ("", node.op_type) else None

    def readers(self, name: str) -> list[NodeProto]:
        live = (node for node in self._readers[name] if any(self._producers.get(each) is node for each in node.output))
        return list({id(node): node for node in live if id(node) not in self._idle and name in reads(node)}.values())

    def only_reader(self, name: str, *ops: str) -> NodeProto | None:
        found = self.readers(name)
        return found[0] if len(found) == 1 and found[0].op_type in ops and name not in self.exports else None

    def array(self, name: str) -> Array:
        return self._read(self.constants[name])

    def fresh(self, wish: str) -> str:
        name, number = wish, 1
        while name in self._names:
            name, number = f"{wish}_{number}", number + 1
        self._names.add(name)
        return name

    def constant(self, wish: str, content: Array | TensorProto) -> str:
        tensor = copied(content) if isinstance(content, TensorProto) else onnx.numpy_helper.from_array(content)
        tensor.name = self.fresh(wish)
        self.constants[tensor.name] = tensor
        return str(tensor.name)

    def put(self, node: NodeProto) -> NodeProto:
        """It takes the place of what gave its outputs."""
        for name in filter(None, node.output):
            self._producers[name] = node
            self._places.setdefault(name, len(self._places))
            self._names.add(name)
        for name in reads(node):
            self._readers[name].append(node)
        return node

    def add(self, op: str, inputs: Iterable[str], output: str, /, **attrs: Any) -> str:
        self.put(onnx.helper.make_node(op, list(inputs), [output], **attrs))
        return output

    def rewire(self, node: NodeProto, index: int, name: str) -> None:
        node.input[index] = name
        self._readers[name].append(node)

    def bypass(self, name: str, source: str) -> None:
        """The readers of a value get another."""
        self.add("Identity", [source], name)
        for reader in self.readers(name):
            for index in (index for index, each in enumerate(reader.input) if each == name):
                self.rewire(reader, index, source)

    def retype(self, names: Iterable[str], dtype: int) -> None:
        """Corrects their declarations."""
        self._retyped.update(dict.fromkeys(names, dtype))

    def domain_for(self, bits: int, *, per_channel: bool = False) -> str:
        """onnxruntime's own quantizing operators have what the model's opset lacks."""
        needed = _OPSET_WITH_16_BITS if bits > 8 else _OPSET_WITH_CHANNELS if per_channel else _OPSET_WITH_8_BITS
        return schemas.MICROSOFT if self.opset < needed else ""

    def prune(self) -> None:
        """The nodes that no output depends on no longer count, as nodes or as readers. A later node may need them."""
        needed = {id(node) for node in self.in_order([info.name for info in self.model.graph.output])}
        self._idle = {id(node): node for node in self._producers.values() if id(node) not in needed}

    def finished(self) -> onnx.ModelProto:
        model = copied(self.model)
        nodes = list(self.in_order([info.name for info in model.graph.output]))
        _name_apart(nodes)
        read = self.exports.union(*map(reads, nodes))
        made = {name for node in nodes for name in node.output}
        by_scope = self._by_scope(nodes)
        stored: dict[_Scope, list[TensorProto]] = defaultdict(list)
        for name, tensor in self.constants.items():
            if name in read and name not in made:
                stored[self._scopes.get(name, ())].append(tensor)

        def fill(graph: GraphProto, scope: _Scope) -> None:
            declared = [info for info in graph.value_info if info.name in made or info.name in read]
            for info in declared:
                if info.name in self._retyped and info.type.HasField("tensor_type"):
                    info.type.tensor_type.elem_type = self._retyped[info.name]
            _replace(graph, node=by_scope[scope], initializer=stored[scope], value_info=declared)
            for node in graph.node:
                for place, body in enumerate(subgraphs(node)):
                    fill(body, (*scope, (_first_output(node), place)))

        fill(model.graph, ())
        weights = {each.name for each in self.model.graph.initializer}
        inputs = [info for info in self.model.graph.input if info.name in read or info.name not in weights]
        _replace(model.graph, input=inputs)
        model.ir_version = max(model.ir_version, 4)
        imported = {entry.domain for entry in model.opset_import}
        lacking = {node.domain for node in nodes} - imported
        if schemas.MICROSOFT in lacking:
            model.opset_import.add(domain=schemas.MICROSOFT, version=1)
        if "" in lacking and "ai.onnx" not in imported:
            model.opset_import.add(domain="", version=self.opset)
            model.ir_version = max(model.ir_version, _ITS_IR_VERSION)
        return model

    def _by_scope(self, nodes: Sequence[NodeProto]) -> dict[_Scope, list[NodeProto]]:
        """A new node goes into the innermost graph from which all its readers can see it."""
        found: dict[_Scope, list[NodeProto]] = defaultdict(list)
        wanted: dict[str, list[_Scope]] = defaultdict(list)
        for node in reversed(nodes):
            given = [self._scopes[name] for name in node.output if name in self._scopes]
            scope = _around(given or [each for name in node.output for each in wanted[name]])
            found[scope].append(node)
            for name in reads(node):
                wanted[name].append(scope)
        for each in found.values():
            each.reverse()
        return found

    def in_order(self, outputs: Sequence[str]) -> Iterator[NodeProto]:
        """The nodes that the outputs need. Those that were there keep their order."""
        needed, pending = set(outputs), list(outputs)
        for name in pending:
            fresh = set(reads(self._producers[name])) - needed if name in self._producers else set()
            needed |= fresh
            pending += fresh
        done: set[int] = set()
        for start in sorted(needed & self._producers.keys(), key=self._places.__getitem__):
            stack = [self._producers[start]]
            while stack:
                sources = (self._producers.get(name) for name in reads(stack[-1]))
                if (waiting := next((n for n in sources if n is not None and id(n) not in done), None)) is not None:
                    stack.append(waiting)
                elif id(node := stack.pop()) not in done:
                    done.add(id(node))
                    yield node


def _first_output(node: NodeProto) -> str:
    return next(filter(None, node.output), "")


def _around(scopes: Sequence[_Scope]) -> _Scope:
    common = scopes[0]
    for scope in scopes:
        while scope[: len(common)] != common:
            common = common[:-1]
    return common


def _replace(graph: GraphProto, **fields: Sequence[Any]) -> None:
    for field, items in fields.items():
        graph.ClearField(field)
        getattr(graph, field).extend(items)


def _name_apart(nodes: Sequence[NodeProto]) -> None:
    """A node and its copy may both have stayed, and onnxruntime refuses two of one name."""
    seen: set[str] = set()
    for node in nodes:
        while node.name in seen:
            node.name += "_"
        if node.name:
            seen.add(node.name)
