"""A copy of a model's main graph, in which one mix of precisions is written."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import onnx
from onnx import NodeProto, TensorProto

from ...files.protos import copied
from ...graph import attributes, schemas
from ...graph.dtypes import Array
from ...graph.region import reads

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
_OPSET_WITH_16_BITS = 21
_OPSET_WITH_CHANNELS = 13


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((attributes.decode(each) for each in node.attribute if each.name == name), default)


def operand(node: NodeProto, index: int) -> str:
    return node.input[index] if index < len(node.input) else ""


class MixDraft:
    """A search writes a hundred mixes of one model, so it edits protos, and infers nothing.

    A node is known by its first output.
    """

    def __init__(self, model: onnx.ModelProto, read: Callable[[TensorProto], Array]) -> None:
        self._model, self._read = model, read
        self.opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
        self.exports = {info.name for info in model.graph.output}
        self.constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self._producers: dict[str, NodeProto] = {}
        self._readers: dict[str, list[NodeProto]] = defaultdict(list)
        self._places: dict[str, int] = {}
        self._names = {*self.constants, *(info.name for info in model.graph.input)}
        self._retyped: set[str] = set()
        for node in model.graph.node:
            self.put(copied(node))
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.constants[node.output[0]] = node.attribute[0].t

    @property
    def nodes(self) -> list[NodeProto]:
        return list({id(node): node for node in self._producers.values()}.values())

    def producer(self, name: str, op: str = "") -> NodeProto | None:
        node = self._producers.get(name)
        return node if node is not None and op in ("", node.op_type) else None

    def readers(self, name: str) -> list[NodeProto]:
        live = (node for node in self._readers[name] if any(self._producers.get(each) is node for each in node.output))
        return list({id(node): node for node in live if name in reads(node)}.values())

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

    def remove(self, node: NodeProto) -> None:
        for name in node.output:
            del self._producers[name]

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

    def undeclare(self, names: Iterable[str]) -> None:
        """For values whose type changes."""
        self._retyped.update(names)

    def domain_for(self, bits: int, *, per_channel: bool = False) -> str:
        """onnxruntime's own quantizing operators have what the model's opset lacks."""
        needed = _OPSET_WITH_16_BITS if bits > 8 else _OPSET_WITH_CHANNELS if per_channel else 0
        return schemas.MICROSOFT if self.opset < needed else ""

    def finished(self) -> onnx.ModelProto:
        model, source = copied(self._model), self._model.graph
        nodes = list(self._in_order([info.name for info in source.output]))
        read = self.exports.union(*map(reads, nodes))
        made, stored = {name for node in nodes for name in node.output}, {each.name for each in source.initializer}
        parts: dict[str, list[Any]] = {
            "node": nodes,
            "initializer": [tensor for name, tensor in self.constants.items() if name in read and name not in made],
            "input": [info for info in source.input if info.name in read or info.name not in stored],
            "value_info": [info for info in source.value_info if info.name in made and info.name not in self._retyped],
        }
        for field, items in parts.items():
            model.graph.ClearField(field)
            getattr(model.graph, field).extend(items)
        model.ir_version = max(model.ir_version, 4)
        if {node.domain for node in nodes} - {entry.domain for entry in model.opset_import} >= {schemas.MICROSOFT}:
            model.opset_import.add(domain=schemas.MICROSOFT, version=1)
        return model

    def _in_order(self, outputs: Sequence[str]) -> Iterator[NodeProto]:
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
