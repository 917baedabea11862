"""Has nodes compute in another type, with a Cast only where they meet those that do not."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import onnx

from ..files.protos import copied
from ..graph import dtypes
from ..graph.dtypes import Array
from ..graph.edit import SMALL_WEIGHT, Edit
from ..graph.view import Node, Port, Scope, Value
from ..inference import extremes, ranges
from . import constants, places


class Retyper:
    """Converts each value once, so nodes must come in the order of the graph.

    `originals` are put in the place of constants. A large weight is widened by a Cast, which keeps the file small,
    unless its type `must_go`.
    """

    def __init__(
        self,
        edit: Edit,
        dtype: int,
        originals: Mapping[Value, Array | onnx.TensorProto] | None = None,
        *,
        must_go: bool = False,
    ) -> None:
        self._edit, self._new, self._originals, self._must_go = edit, dtype, originals or {}, must_go
        self._twins: dict[Value, Value] = {}
        self._takers: Mapping[Node, Sequence[int]] = {}

    def node(self, node: Node, operands: Sequence[int], result: int | None = None) -> None:
        """These operands may have any types. The outputs that follow them are cast to `result`, if there is one."""
        outputs = {place for index in operands for place in places.tied_outputs(node, index)}
        self._takers = {node: operands}
        self._keep_outcome(node, operands)
        self._convert_operands(node)
        for place in sorted(outputs) if result not in (None, self._new) else ():
            self._edit.cast_output(node, place, result or self._new)

    def nodes(
        self,
        nodes: Collection[Node],
        old: int,
        ports: Collection[Port] = (),
        operands: Mapping[Node, Sequence[int]] | None = None,
    ) -> None:
        """Wherever they have the old type and may have the new. `ports` are the model's, and change with them.

        `operands` says where that is, if the caller knows more than the schemas.
        """
        edit, main, self._old = self._edit, self._edit.model.main, old
        self._takers = {node: operands[node] if operands else places.operands(node, old, self._new) for node in nodes}
        self._results = {node: places.results(node, old, self._new, self._takers[node]) for node in nodes}
        self._attributes = {node: places.type_attributes(node, old, self._new) for node in nodes}
        for node, taken in self._takers.items():
            self._keep_outcome(node, taken)
        self._scope(main, [p for p in main.inputs if p in ports], [p for p in main.outputs if p in ports])
        for value in self._twins:
            edit.release(value)
        edit.changes_facts = True

    def _scope(self, scope: Scope, inputs: Iterable[Port], outputs: Iterable[Port]) -> None:
        for port in inputs:
            self._convert_input(scope, port)
        for node in list(scope):
            is_due = node in self._takers
            if is_due:
                self._convert_operands(node)
            for body in node.bodies:
                ports = places.passed_ports(node, body) if is_due else ([], [])
                self._scope(body, *([port for port in side if self._had_old_type(port.value)] for side in ports))
            if is_due:
                self._convert_attributes(node)
                self._convert_results(node)
            if node.inputs and places.takes_any_type(node, 0) and self._is_cast_back(node.inputs[0]):
                self._edit.set_input(node, 0, self._twins[node.inputs[0]])
            if node.is_op("Cast") and node in self._edit.touched and node.inputs[0].fact.dtype == node.attr("to"):
                self._drop_cast(node)
        for port in outputs:
            self._convert_output(scope, port)

    def _had_old_type(self, value: Value) -> bool:
        return places.is_of(value, self._old)

    def _is_cast_back(self, value: Value) -> bool:
        twin = self._twins.get(value)
        return twin is not None and value.producer is not None and list(value.producer.inputs) == [twin]

    def _drop_cast(self, node: Node) -> None:
        for name in list(node.attrs):
            self._edit.set_attr(node, name, None)
        self._edit.set_op(node, "Identity")

    def _convert_operands(self, node: Node) -> None:
        self._edit.touch(node)
        for index in self._takers[node]:
            value = node.inputs[index]
            if value.fact.dtype != self._new:
                self._edit.set_input(node, index, self._twin(value, node))

    def _keep_outcome(self, node: Node, operands: Sequence[int]) -> None:
        for op in filter(None, [comparison_at_the_end(node, index, self._new) for index in operands]):
            self._edit.set_op(node, op)

    def _twin(self, value: Value, reader: Node) -> Value:
        known = self._twins.get(value)
        if known is None or known.scope.holder(reader) is None:
            self._edit.before(reader)
            known = self._twins[value] = self._converted(value)
        return known

    def _converted(self, value: Value) -> Value:
        """New nodes go in at the cursor."""
        edit, old, cast = self._edit, value.fact.dtype, value.producer
        original = self._originals.get(value)
        if isinstance(original, onnx.TensorProto):
            return edit.weight(original)
        stays_small = dtypes.holds(self._new, old) and (value.fact.size or 0) > SMALL_WEIGHT and not self._must_go
        array = original if original is not None or stays_small else constants.stored(value)
        if array is not None:
            array = constants.converted(array, self._new)
            if value.stored_tensor is None or value.is_input or not self._all_take(value, or_any_type=False):
                return edit.constant(array)
            edit.store(value, array)
            self._redeclare(value)
            return value
        if cast is not None and cast.made_by and cast.is_op("Cast") and _loses_nothing(cast, self._new):
            return cast.inputs[0]
        return self._cast(value)

    def _cast(self, value: Value) -> Value:
        made = self._edit.cast(value, self._new)
        made.fact = value.fact.with_dtype(self._new)
        return made

    def _all_take(self, value: Value, *, or_any_type: bool) -> bool:
        """Whether nothing needs the value in its old type."""

        def takes(reader: Node, index: int) -> bool:
            return index in self._takers.get(reader, ()) or (or_any_type and places.takes_any_type(reader, index))

        uses = ((reader, i) for reader in value.readers for i, each in enumerate(reader.inputs) if each is value)
        return not value.exports and all(takes(*use) for use in uses)

    def _convert_attributes(self, node: Node) -> None:
        tensors = constants.in_attributes(node, self._old)
        for name in self._attributes[node]:
            array = tensors.get(name)
            new = self._new if array is None else onnx.numpy_helper.from_array(constants.converted(array, self._new))
            self._edit.set_attr(node, name, new)

    def _convert_results(self, node: Node) -> None:
        for place in self._results[node]:
            value = node.outputs[place]
            if self._all_take(value, or_any_type=True):
                value.fact = value.fact.with_dtype(self._new)
                self._redeclare(value)
            else:
                self._edit.cast_output(node, place, self._old)
                self._twins[value] = node.outputs[place]
                self._twins[value].fact = value.fact.with_dtype(self._new)

    def _convert_input(self, scope: Scope, port: Port) -> None:
        """What does not change with it reads a Cast back."""
        edit, value, readers = self._edit, port.value, port.value.readers
        back = edit.at_start(scope).cast(value, self._old)
        back.fact, value.fact = value.fact, value.fact.with_dtype(self._new)
        edit.redirect(value, back, readers)
        for result in (each for each in scope.outputs if each.value is value and scope.owner):
            edit.set_result(result, back)
        self._twins[back] = value
        self._declare(port)
        self._redeclare(value)

    def _convert_output(self, scope: Scope, port: Port) -> None:
        edit, value = self._edit.at_end(scope), port.value
        if value.fact.dtype != self._new:
            known = self._twins.get(value)
            is_seen = known is not None and known.scope in (scope, *_enclosing(scope))
            twin = known if known is not None and is_seen else self._converted(value)
            if twin.producer is None or twin.scope is not scope or twin.exports:
                twin = edit.at_end(scope).add("Identity", twin)
            if scope.owner is None:
                value.name, twin.name = twin.name, value.name
            twin.fact = value.fact.with_dtype(self._new)
            edit.set_result(port, twin)
            edit.release(value)
        self._declare(port)

    def _redeclare(self, value: Value) -> None:
        for port in (port for port in value.scope.annotations if port.value is value) if value.claims else ():
            self._declare(port)

    def _declare(self, port: Port) -> None:
        if port.info is not None and port.info.type.HasField("tensor_type"):
            declared = copied(port.info.type)
            declared.tensor_type.elem_type = self._new
            self._edit.declare(port, declared)


def comparison_at_the_end(node: Node, index: int, dtype: int) -> str | None:
    """A bound that is held at the end of an integer type may now tie. This operator gives what the node gave then."""
    bound = node.inputs[index].constant if node.is_op(*extremes.ORDERINGS) and dtype in dtypes.INTEGERS else None
    if bound is None or bound.dtype.kind not in "iu" or bound.size != 1 or extremes.is_at_an_end(bound).any():
        return None
    if not constants.too_large(bound, dtype).any():
        return None
    is_left_greater = (index == 0) == bool(bound.item() > 0)
    strict = node.op.removesuffix("OrEqual")
    return f"{strict}OrEqual" if is_left_greater == (strict == "Greater") else strict


def _loses_nothing(cast: Node, dtype: int) -> bool:
    """Whether it reads this type, and gives one that holds those values."""
    source, result = cast.inputs[0].fact, cast.outputs[0].fact.dtype
    is_within = source.range is not None and result in dtypes.INTEGERS and ranges.within_type(source.range, result)
    return source.dtype == dtype and (dtypes.holds(result, dtype) or bool(is_within))


def _enclosing(scope: Scope) -> Iterator[Scope]:
    while scope.parent is not None:
        scope = scope.parent
        yield scope
