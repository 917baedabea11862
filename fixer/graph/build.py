"""Builds the view of a model, however broken its names and order are."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import onnx

from ..errors import ReadError
from . import attributes
from .view import Model, Node, Port, Scope, Value


def build(proto: onnx.ModelProto, fill: Callable[[onnx.TensorProto], onnx.TensorProto]) -> Model:
    model = Model(proto, fill)
    model.main = _Builder(Scope(model, proto.graph, None), None).build()
    for function in proto.functions:
        add_function(model, function)
    model.read_imports()
    return model


def add_function(model: Model, function: onnx.FunctionProto) -> Scope:
    scope = _Builder(Scope(model, function, None), None).build()
    scope.title = f"function {function.name!r}"
    model.function_scopes.append(scope)
    model.functions[function.domain, function.name, function.overload] = scope
    return scope


def body_from(proto: onnx.GraphProto, parent: Scope, outer: Mapping[str, Value]) -> Scope:
    """A new subgraph, in which the names of `outer` mean those values."""
    around = _Builder(parent, None)
    around.so_far = dict(outer)
    return _Builder(Scope(parent.model, proto, parent), around).build()


class _Builder:
    """A name means its latest definition so far, else an outer one so far, else the first that follows."""

    def __init__(self, scope: Scope, outer: _Builder | None) -> None:
        self.scope = scope
        self.outer = outer
        self.so_far: dict[str, Value] = {}
        self.anywhere: dict[str, Value] = {}

    def build(self) -> Scope:
        scope, source = self.scope, self.scope.source
        if isinstance(source, onnx.GraphProto):
            scope.inputs = [self._input(info.name, info) for info in source.input]
            self._weights(source)
        else:
            scope.inputs = [self._input(name, None) for name in source.input]
        # Protobuf gives a slice faster than it iterates.
        protos = source.node[:]
        produced = [[self._define(name) for name in proto.output[:]] for proto in protos]
        for proto, outputs in zip(protos, produced):
            scope.link(self._node(proto, outputs), scope.last)
            for value in outputs:
                self.so_far[value.name] = value
        if isinstance(source, onnx.GraphProto):
            scope.outputs = [_port(self._resolve(info.name), info) for info in source.output]
        else:
            scope.outputs = [_port(self._resolve(name), None) for name in source.output]
        for port in scope.outputs:
            port.value.exports += 1
        scope.annotations = [_port(self._annotated(info.name), info) for info in source.value_info]
        return scope

    def _define(self, name: str) -> Value:
        value = Value(name, self.scope)
        self.anywhere.setdefault(name, value)
        self.scope.root.names[name] += 1
        return value

    def _input(self, name: str, info: onnx.ValueInfoProto | None) -> Port:
        value = self.so_far.get(name) or self._define(name)
        value.is_input = True
        self.so_far[name] = value
        return _port(value, info)

    def _weights(self, graph: onnx.GraphProto) -> None:
        named: list[tuple[str, onnx.TensorProto | onnx.SparseTensorProto]] = [(t.name, t) for t in graph.initializer]
        named += [(sparse.values.name, sparse) for sparse in graph.sparse_initializer]
        for name, tensor in named:
            known = self.so_far.get(name)
            value = known if known is not None and known.weight is None else self._define(name)
            value.weight = tensor
            self.so_far.setdefault(name, value)
            self.scope.weights.append(value)

    def _node(self, proto: onnx.NodeProto, outputs: list[Value]) -> Node:
        inputs = [self._resolve(name) for name in proto.input[:]]
        node = Node(self.scope, proto.op_type, proto.domain, proto.name, inputs, outputs)
        node.source = proto
        if proto.overload:
            node.overload = proto.overload
        self.scope.root.names[proto.name] += 1
        for attribute in proto.attribute[:]:
            value = attributes.decode(attribute)
            if isinstance(value, onnx.GraphProto):
                value = _Builder(Scope(self.scope.model, value, self.scope), self).build()
                value.owner, value.title = node, attribute.name
            if attribute.name in node.attrs and attribute != node.stored_attrs[attribute.name][1]:
                raise ReadError(f"node {node.label!r} has two values for its attribute {attribute.name!r}")
            node.attrs[attribute.name] = value
            node.stored_attrs[attribute.name] = value, attribute
        return node

    def _find(self, name: str, *, earlier: bool) -> Value | None:
        found = (self.so_far if earlier else self.anywhere).get(name)
        return self.outer._find(name, earlier=earlier) if found is None and self.outer else found

    def _resolve(self, name: str) -> Value:
        if not name:
            return Value("", self.scope)
        return self._find(name, earlier=True) or self._find(name, earlier=False) or self._define(name)

    def _annotated(self, name: str) -> Value:
        found = self._find(name, earlier=True)
        if found is None:
            # A new value must not take the name, or this declaration would become its own.
            self.scope.root.names[name] += 1
        return Value(name, self.scope) if found is None else found


def _port(value: Value, info: onnx.ValueInfoProto | None) -> Port:
    if info is not None:
        value.claims += (info,)
    return Port(value, info)
