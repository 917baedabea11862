"""Builds the nodes of a lowering."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar, cast, overload

import numpy as np
import onnx

from .. import limits
from ..errors import Inapplicable
from ..files.protos import copied
from ..graph import attributes, dtypes, schemas
from ..graph.build import body_from
from ..graph.commit import commit_scope, node_proto, resolve_references
from ..graph.dtypes import Array
from ..graph.edit import Edit
from ..graph.facts import Shape, to_type
from ..graph.view import Node, Scope, Value
from ..graph.writer import END, NodeWriter, Operand
from ..retyping.retyper import Retyper
from ..sizes import algebra
from ..sizes.algebra import Dim
from . import older, zeros
from .size_nodes import Size, SizeNodes

Results = Value | Sequence[Value | None]
_T = TypeVar("_T")
_WRITTEN_IN = 18
_SHARED_ELEMENTS = 16


class _Operator(Protocol):
    @overload
    def __call__(self, *inputs: Operand, outputs: int, **operands: Any) -> list[Value]: ...
    @overload
    def __call__(self, *inputs: Operand, outputs: None = None, **operands: Any) -> Value: ...


class Builder(NodeWriter):
    """`op.Add(x, 1)` adds a node and returns its output, whose facts are known at once.

    Nodes are written as opset 18 has them, and the legalizer takes them to the model's. A keyword is an attribute
    or a constant input, `outputs=n` gives a list, and a bare number takes the type of the operand that it meets.
    """

    def __init__(self, edit: Edit, before: Node) -> None:
        self._edit, self._before = edit, before
        self._inferred = before.previous
        self._constants: dict[tuple[Any, ...], Value] = {}
        self._sizes = SizeNodes(self.node, self.constant)
        self.count, self.model = 0, edit.model

    def __getattr__(self, op: str) -> _Operator:
        if not op[:1].isupper():
            raise AttributeError(op)
        return cast(_Operator, functools.partial(self.node, op))

    @overload
    def node(self, op: str, *inputs: Operand, outputs: int, **operands: Any) -> list[Value]: ...
    @overload
    def node(self, op: str, *inputs: Operand, outputs: None = None, **operands: Any) -> Value: ...

    def node(
        self, op: str, *inputs: Operand, outputs: int | None = None, domain: str = "", opset: int = 0, **operands: Any
    ) -> Any:
        own = self._before.scope.root.opsets.get(domain, 0)
        first = next((schema.since for schema in schemas.history(op, domain)), 1)
        opset = opset or max(own, first, 0 if domain else _WRITTEN_IN)
        made = self._edit.before(self._before).add_node(
            op, inputs, operands, outputs=outputs or 1, domain=domain, opset=opset
        )
        results = list(made.outputs)
        self._settle()
        return results if outputs else results[0]

    def _write(self, op: str, *inputs: Operand, **operands: Any) -> Value:
        return self.node(op, *inputs, outputs=None, **operands)

    def _settle(self) -> None:
        """Infer the new nodes, and write each in the model's opset if it can be."""
        scope = self._before.scope
        while (node := self._inferred.following if self._inferred else scope.first) not in (self._before, None):
            self.count += 1
            if self.count > 4 * limits.UNROLLED_NODES:
                raise Inapplicable("it would take too many nodes")
            self._edit.infer(node)
            if node.read_as and not node.fault:
                older.restate_if_possible(self._edit, node)
                if not node.read_as:
                    continue
            self._inferred = node

    def copy(self, node: Node, inputs: Sequence[Operand] | None = None, **changes: Any) -> list[Value]:
        """A node like this one, with other inputs or attributes. None drops an attribute."""
        results = list(self._copied(node, inputs, changes).outputs)
        self._settle()
        return results

    def computed_in(self, node: Node, operands: Sequence[int], dtype: int) -> list[Value]:
        """A node like this one, with these operands and the results that follow them in another type."""
        made = self._copied(node, None, {})
        Retyper(self._edit, dtype).node(made, operands)
        results = list(made.outputs)
        self._settle()
        return results

    def _copied(self, node: Node, inputs: Sequence[Operand] | None, changes: Mapping[str, Any]) -> Node:
        attrs = {name: node.attr(name) for name in node.attrs} | dict(changes)
        given = [node.input(index) for index in range(len(node.inputs))] if inputs is None else inputs
        bodies = {name: attrs.pop(name) for name, content in list(attrs.items()) if isinstance(content, Scope)}
        edit = self._edit.before(self._before)
        made = edit.add_node(node.op, given, attrs, outputs=len(node.outputs), domain=node.domain, opset=node.opset)
        captured = {value.name: value for value in node.captured}
        for name, body in bodies.items():
            made.attrs[name] = self._body(commit_scope(body), captured, made, name, node.scope.root.opsets, body)
        for index, value in enumerate(node.outputs):
            if not value:
                made.outputs[index] = Value("", made.scope)
        return made

    def graph_of(self, body: Scope) -> onnx.GraphProto:
        """A copy of a subgraph, to change and pass to `with_body`."""
        graph = commit_scope(body)
        assert isinstance(graph, onnx.GraphProto)
        return graph

    def with_body(
        self,
        op: str,
        inputs: Sequence[Value | None],
        like: Node,
        body: onnx.GraphProto,
        replaced: Mapping[Value, Value] | None = None,
        *,
        outputs: int | None = None,
        named: Mapping[str, Value] | None = None,
        **attrs: Any,
    ) -> list[Value]:
        """A node with the outputs of `like`, and a body that reads what the bodies of `like` read, or what `replaced`
        has in its place. `named` are further values that the body reads."""
        made = self._edit.before(self._before).add_node(op, inputs, attrs, outputs=outputs or len(like.outputs))
        captured = {value.name: (replaced or {}).get(value, value) for value in like.captured} | dict(named or {})
        made.attrs["body"] = self._body(body, captured, made, "body", like.scope.root.opsets, None)
        results = list(made.outputs)
        self._settle()
        return results

    def branched(
        self, condition: Value, if_true: onnx.GraphProto, if_false: onnx.GraphProto, named: Mapping[str, Value]
    ) -> list[Value]:
        """An If. `named` are the outer values that its branches read."""
        made = self._edit.before(self._before).add_node("If", [condition], outputs=len(if_true.output))
        for title, branch in (("then_branch", if_true), ("else_branch", if_false)):
            made.attrs[title] = self._body(branch, named, made, title, self._before.scope.root.opsets, None)
        results = list(made.outputs)
        self._settle()
        return results

    def scan(
        self, states: Sequence[Value], sequences: Sequence[Value], turn: Callable[..., Sequence[Value]]
    ) -> list[Value]:
        """A Scan along the first axis. `turn` builds the next states and the rows from the states and the items."""
        items = [self.Gather(sequence, self.constant(0)) for sequence in sequences]
        # The turn is built on these stand-ins, so that its facts are known, and is then moved into the body.
        given, checkpoint = [self.Identity(value) for value in (*states, *items)], self._edit.checkpoint(self._before)
        results = [self.Identity(value) for value in turn(*given)]
        graph, inside, outside = onnx.GraphProto(name="turn"), set(given), dict[str, Value]()
        for node in (node for node in checkpoint.new_nodes() if not inside.isdisjoint(node.inputs)):
            if node.read_as or node.bodies:
                raise Inapplicable(f"this opset has no {node.op} for a body")
            graph.node.append(node_proto(node, [value.name for value in node.inputs]))
            graph.node[-1].output[:] = [value.name for value in node.outputs]
            outside |= {value.name: value for value in node.inputs if value and value not in inside}
            inside.update(node.outputs)
        for side, values in ((graph.input, given), (graph.output, results)):
            side.extend(self.declaration(value.name, value) for value in values)
        inputs, count = [*states, *sequences], len(sequences)
        return self.with_body(
            "Scan", inputs, self._before, graph, outputs=len(results), named=outside, num_scan_inputs=count
        )

    def declaration(self, name: str, like: Value) -> onnx.ValueInfoProto:
        """For a body. A runtime may need it to name the sizes that it has from the model's inputs."""
        infos = (port.info for port in self.model.main.inputs if port.info)
        names = {stated.dim_param for info in infos for stated in info.type.tensor_type.shape.dim}

        def name_of(dim: Dim) -> str | None:
            return str(dim) if algebra.is_input_symbol(dim) and str(dim) in names else None

        return onnx.ValueInfoProto(name=name, type=to_type(like.fact, name_of))

    def constant(self, values: Any, dtype: int | None = None) -> Value:
        array = np.asarray(values)
        if array.size > limits.LOWERED_ELEMENTS:
            raise Inapplicable(f"it would take a constant of {array.size} elements")
        key = (dtype, array.dtype, array.shape, repr(array.tolist())) if array.size <= _SHARED_ELEMENTS else None
        if key is None or key not in self._constants:
            value = self._edit.before(self._before).constant(values, dtype)
            self._settle()
            if key is None:
                return value
            self._constants[key] = value
        return self._constants[key]

    def like(self, value: Value, numbers: Any) -> Value:
        """A constant of the value's type."""
        return self.constant(numbers, self.dtype(value))

    def cast(self, value: Value, dtype: int) -> Value:
        if value.fact.dtype == dtype:
            return value
        if (array := value.constant) is not None and array.size <= _SHARED_ELEMENTS and dtypes.fits(array, dtype):
            return self.constant(array, dtype)
        return super().cast(value, dtype)

    def dtype(self, value: Value) -> int:
        return known(value.fact.dtype or None, f"the type of {value.name!r}")

    def shape(self, value: Value) -> Shape:
        return known(value.fact.shape, f"the rank of {value.name!r}")

    def rank(self, value: Value) -> int:
        return len(self.shape(value))

    def static(self, value: Value, axis: int) -> int:
        size = self.shape(value)[axis]
        return known(size if isinstance(size, int) else None, f"the size of axis {axis} of {value.name!r}")

    def array(self, value: Value) -> Array:
        """The elements of a constant, however many they are."""
        tensor = value.stored_tensor
        found = value.constant if tensor is None else value.scope.model.read_array(tensor)
        return known(found, f"what {value.name!r} holds")

    def size(self, value: Value, axis: int) -> Size:
        shape = value.fact.shape
        if shape is not None and isinstance(size := shape[axis], int):
            return size
        return self._sizes.of_axis(value, axis % len(shape) if shape else axis)

    def sizes(self, value: Value) -> list[Size]:
        return [self.size(value, axis) for axis in range(self.rank(value))]

    def product(self, sizes: Iterable[Size]) -> Size:
        return self._sizes.product(sizes)

    def vector(self, sizes: Iterable[Size]) -> Value:
        return self._sizes.vector(sizes)

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        return values[0] if len(values) == 1 else self.Concat(*values, axis=axis)

    def reshape(self, value: Value, sizes: Iterable[Size]) -> Value:
        """A size may turn out to be 0. The number 0 keeps a size, unless the value is known to be empty."""
        sizes = list(sizes)
        if tuple(sizes) == value.fact.shape:
            return value
        kept = [] if 0 in (value.fact.shape or ()) else [axis for axis, size in enumerate(sizes) if size == 0]
        vector = self.vector(sizes)
        if set(zeros.misread_sizes(value, vector)) <= set(kept):
            return self.Reshape(value, vector)
        if kept:
            vector = self.vector(self.size(value, axis) if axis in kept else size for axis, size in enumerate(sizes))
        return self.reshape_to(value, vector)

    def reshape_to(self, value: Value, sizes: Value, *, may_allow_zero: bool = True) -> Value:
        """The same for a vector of sizes, in which 0 is 0."""
        root = self._before.scope.root
        if not zeros.misread_sizes(value, sizes):
            return self.Reshape(value, sizes)
        if may_allow_zero and root.opsets.get("", 0) >= zeros.ALLOWZERO_FROM:
            return self.Reshape(value, sizes, allowzero=1)
        dims = [] if sizes.fact.value is None else sizes.fact.value.tolist()
        if sum(not isinstance(dim, int) or dim == 0 for dim in dims) == 1:
            return self.Reshape(value, self.vector(dim if isinstance(dim, int) and dim else -1 for dim in dims))
        if may_allow_zero and "" not in root.model.opset_limits:
            self._edit.require_opset(zeros.ALLOWZERO_FROM)
            return self.Reshape(value, sizes, allowzero=1, opset=zeros.ALLOWZERO_FROM)
        # Each axis is made empty where its size is 0, so that the Reshape finds a 0 to keep.
        column = self.Reshape(value, [-1, *[1] * (known(sizes.fact.size, "the rank") - 1)])
        return self.Reshape(self.Expand(column, self.Abs(self.Sign(sizes))), sizes)

    def transpose(self, value: Value, order: Iterable[int]) -> Value:
        order = [int(axis) for axis in order]
        return value if order == sorted(order) else self.Transpose(value, perm=order)

    def move_axis(self, value: Value, source: int, destination: int) -> Value:
        rank = self.rank(value)
        order = [axis for axis in range(rank) if axis != source % rank]
        order.insert(destination % rank, source % rank)
        return self.transpose(value, order)

    def unsqueeze(self, value: Value, axes: Iterable[int]) -> Value:
        axes, rank = list(axes), value.fact.rank
        axes = axes if rank is None else sorted(axis % (rank + len(axes)) for axis in axes)
        return super().unsqueeze(value, axes) if axes else value

    def squeeze(self, value: Value, axes: Iterable[int]) -> Value:
        axes = [axis % value.fact.rank if value.fact.rank else axis for axis in axes]
        return super().squeeze(value, sorted(axes)) if axes else value

    def slice(self, value: Value, axis: int, start: Size, end: Size = END, step: int = 1) -> Value:
        shape = value.fact.shape
        size = shape[axis] if shape else None
        if isinstance(size, int) and isinstance(start, int) and isinstance(end, int) and step > 0:
            start, end, _ = slice(start, end).indices(size)
            if (start, end, step) == (0, size, 1):
                return value
        return self._slice(value, axis % len(shape) if shape else axis, self.vector([start]), self.vector([end]), step)

    def reduce(self, op: str, value: Value, axes: Iterable[int], *, keep: bool = True) -> Value:
        """`op` is what follows `Reduce`, such as `Sum`. No axes leave the value as it is."""
        axes = [axis % value.fact.rank if value.fact.rank else axis for axis in axes]
        return self.node(f"Reduce{op}", value, axes=sorted(axes), keepdims=int(keep)) if axes else value

    def arange(self, count: Size) -> Value:
        if isinstance(count, int):
            if count > limits.LOWERED_ELEMENTS:
                raise Inapplicable(f"it would take a constant of {count} elements")
            return self.constant(np.arange(count, dtype=np.int64))
        return self.Range(self.constant(0), self.squeeze(count, [0]), self.constant(1))

    def filled(self, sizes: Iterable[Size], number: float, dtype: int) -> Value:
        return self.Expand(self.constant(number, dtype), self.vector(sizes))

    def inline(
        self, scope: Scope, inputs: Sequence[Value | None], bindings: Mapping[str, Any] | None = None
    ) -> list[Value]:
        """A copy of a subgraph's or a function's nodes, which read `inputs`. Returns its results."""
        names = {value.name: value for value in scope.owner.captured} if scope.owner else {}
        body = commit_scope(scope)
        for tensor in getattr(body, "initializer", ()):
            names[tensor.name] = self._edit.before(self._before).add("Constant", value=tensor)
        self._settle()
        names |= {port.value.name: value for port, value in zip(scope.inputs, inputs) if value}
        outputs = [port.value.name for port in scope.outputs]
        bindings = self._before.scope.root.bindings if bindings is None else bindings
        return self._graph(body.node, names, outputs, bindings, scope.root.opsets, list(scope))

    def function(self, body: onnx.FunctionProto, node: Node) -> list[Value]:
        """The nodes of a function body from a schema, in the place of `node`."""
        assert node.schema is not None
        bindings = {name: node.attr(name) for name in node.schema.attributes}
        names = {name: value for index, name in enumerate(body.input) if (value := node.input(index))}
        opsets = {entry.domain: entry.version for entry in body.opset_import}
        return self._graph(body.node, names, body.output, bindings, opsets, [])

    def _graph(
        self,
        protos: Sequence[onnx.NodeProto],
        names: dict[str, Value],
        outputs: Sequence[str],
        bindings: Mapping[str, Any],
        opsets: Mapping[str, int],
        sources: Sequence[Node],
    ) -> list[Value]:
        scope = self._before.scope
        for place, proto in enumerate(map(copied, protos)):
            resolve_references(proto, bindings)
            attrs = {attribute.name: attributes.decode(attribute) for attribute in proto.attribute}
            made = self._edit.before(self._before).add_node(
                proto.op_type,
                [names.get(name) for name in proto.input],
                outputs=len(proto.output),
                domain=proto.domain,
                opset=sources[place].opset if sources else opsets.get(proto.domain),
                overload=proto.overload,
            )
            for name, content in attrs.items():
                if isinstance(content, onnx.GraphProto):
                    source = sources[place].attrs[name] if sources else None
                    content = self._body(content, names, made, name, opsets, source)
                made.attrs[name] = content
            for index, name in enumerate(proto.output):
                if not name:
                    made.outputs[index] = Value("", scope)
                names[name] = made.outputs[index]
            names.pop("", None)
            self._settle()
        return [names.get(name) or Value("", scope) for name in outputs]

    def _body(
        self,
        proto: onnx.GraphProto,
        names: Mapping[str, Value],
        owner: Node,
        title: str,
        opsets: Mapping[str, int],
        source: Any,
    ) -> Scope:
        body = body_from(proto, owner.scope, names)
        body.owner, body.title = owner, title
        twins = (node for inner in source.nested() for node in inner) if isinstance(source, Scope) else iter(())
        for inner in body.nested():
            inner.annotations.clear()
            for value in dict.fromkeys(inner.definitions()):
                value.name = inner.fresh_name(value.name)
            for node in inner:
                twin = next(twins, None)
                node.name = node.name and inner.fresh_name(node.name)
                opset = twin.opset if twin else opsets.get(node.domain, node.opset)
                node.read_as = opset if schemas.find(node.op, node.domain, opset) is not node.schema else 0
        return body


def known(found: _T | None, what: str) -> _T:
    """Give up on the node if something that the lowering needs is None."""
    if found is None:
        raise Inapplicable(f"{what} is not known before a run")
    return found


def replacing(node: Node, write: Callable[[Builder], Results]) -> Callable[[Edit], None]:
    """A repair's `apply`, which puts what `write` builds in the place of the node.

    If the model's opset cannot say one of the new nodes, the model is raised to the first that can.
    """

    def apply(edit: Edit) -> None:
        checkpoint, found = edit.checkpoint(node), write(Builder(edit, node))
        results = [found] if isinstance(found, Value) else [value or Value("", node.scope) for value in found]
        with edit.reserving(results):
            edit.prune(checkpoint)
        for made in checkpoint.new_nodes():
            if made.read_as > made.scope.root.opsets.get(made.domain, 0):
                edit.require_opset(older.restate_in_oldest(edit, made), made.domain, made)
        edit.replace(node, *results)

    return apply
