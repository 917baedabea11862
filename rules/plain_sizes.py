"""Writes every size in a model in one way, for a runtime that compares sizes by how they are written."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from fixer.plugin import (
    OVERRIDABLE,
    Builder,
    Dim,
    Edit,
    Model,
    Node,
    Scope,
    Trait,
    Value,
    algebra,
    dtypes,
    has_trait,
    misread_sizes,
)

from .size_writer import FAR, SizeWriter, restated
from .slicing import Cut, cuts

_COMPUTED_OPERANDS = {
    "OneHot": ("depth",),
    "Pad": ("pads",),
    "Range": ("start", "limit", "delta"),
    "Resize": ("sizes",),
    "Split": ("split",),
    "Tile": ("repeats",),
    "TopK": ("K",),
}
_GIVEN_THEIR_SHAPE = {"Reshape": "shape", "Expand": "shape", "ConstantOfShape": "input"}
_DIVIDING = ("Conv", "ConvInteger", "QLinearConv", "MaxPool", "AveragePool", "LpPool", "STFT")
_SLICE_TAKES_INPUTS, _RANGE_FROM = 10, 11


class PlainSizes:
    """`simplified` gives a size its plainest form at the sizes that the model runs at."""

    def __init__(self, model: Model, simplified: Callable[[Dim], Dim]) -> None:
        self._model, self._simplified = model, simplified

    @property
    def has_work(self) -> bool:
        main = self._model.main
        return main.opsets.get("", 0) >= _SLICE_TAKES_INPUTS and any(
            next(self._operands(node), None) or self._divided_axes(node) or self._broadcast_rows(node)
            for scope in main.nested()
            for node in scope
        )

    def write(self, edit: Edit) -> None:
        self._write_scope(edit, self._model.main, SizeWriter(()))

    def _write_scope(self, edit: Edit, scope: Scope, sizes: SizeWriter) -> None:
        self._learn([port.value for port in scope.inputs], sizes)
        # New nodes change what inference knows, so all is read first.
        work = [
            (node, list(self._operands(node)), self._divided_axes(node), self._broadcast_rows(node)) for node in scope
        ]
        unlike = {node: axes for node in scope if (axes := self._unlike_axes(node))}
        for node, operands, axes, rows in work:
            if node in unlike:
                self._equate(edit, node, unlike[node])
            for row in (row for row in rows if sizes.has(row[-1])):
                self._repeat_row(edit, node, *row, sizes)
            for body in node.bodies:
                self._write_scope(edit, body, sizes.inner())
            outputs = list(node.outputs)
            if all(sizes.has(dim) for _, dims in operands for dim in dims):
                for name, dims in operands:
                    self._set(edit, node, name, dims, sizes)
            if axes and all(sizes.has(self._shape(outputs[0])[axis]) for axis in axes):
                self._restate(edit, node, axes, sizes)
            self._learn(outputs, sizes)

    def _shape(self, value: Value) -> list[Dim]:
        return [self._simplified(dim) for dim in value.fact.shape or ()]

    def _learn(self, values: Sequence[Value], sizes: SizeWriter) -> None:
        for value in values:
            for axis, dim in enumerate(self._shape(value)):
                if not sizes.has(dim) or value.is_input:
                    sizes.learn(dim, value, axis)

    def _operands(self, node: Node) -> Iterator[tuple[str, list[Dim]]]:
        """The inputs to write anew, each with its elements."""
        if node.schema is None or node.fault or node.domain or node.read_as or not node.inputs:
            return
        result = node.outputs[0].fact
        if any(value.fact.marks & OVERRIDABLE for value in node.inputs[1:]):
            return
        if node.op in _GIVEN_THEIR_SHAPE:
            given, shape = node.inputs[-1], self._shape(node.outputs[0])
            is_plain = given.stored_tensor is not None and (node.op != "Reshape" or node.inputs[0].fact.static_shape)
            if shape and not is_plain and result.value is None and 0 not in shape:
                yield _GIVEN_THEIR_SHAPE[node.op], shape
        elif node.op == "Slice" and result.value is None:
            yield from self._bounds(node)
        for name in _COMPUTED_OPERANDS.get(node.op, ()):
            value = node.input(name)
            if (
                value
                and value.stored_tensor is None
                and value.fact.value is not None
                and value.fact.dtype == dtypes.INT64
            ):
                yield name, [dim if dim is None else self._simplified(dim) for dim in value.fact.value.ravel().tolist()]

    def _bounds(self, node: Node) -> Iterator[tuple[str, list[Dim]]]:
        found, shape = cuts(node), self._shape(node.outputs[0])
        is_stored = all(value.stored_tensor is not None for value in node.inputs[1:3])
        if not found or not shape or (is_stored and all(isinstance(cut.size, int) for cut in found)):
            return
        if len(found) == 1 and _is_the_tail_of_a_cache(node, found[0]):
            # Inference takes it to have that many elements, and it starts with none.
            yield "starts", [algebra.Max(0, algebra.add(found[0].size, found[0].start))]
            yield "ends", [found[0].size]
            return
        starts = [self._start(cut) for cut in found]
        if None not in starts and all(cut.step == 1 for cut in found) and node.inputs[1].fact.dtype == dtypes.INT64:
            yield "starts", starts
            yield "ends", [algebra.add(start, shape[cut.axis]) for start, cut in zip(starts, found)]

    def _start(self, cut: Cut) -> Dim | None:
        """Counted from the front."""
        if cut.start is None:
            return None
        if algebra.at_least(cut.start, 0):
            return self._simplified(cut.start)
        from_end = algebra.maximum(algebra.add(cut.size, cut.start), 0)
        return self._simplified(from_end) if algebra.at_least(-1, cut.start) else None

    def _divided_axes(self, node: Node) -> list[int]:
        """Those whose size the runtime computes as a quotient, in a form of its own."""
        if not node.is_op(*_DIVIDING) or node.fault:
            return []
        shape = node.outputs[0].fact.shape
        strides = enumerate(node.attr("strides", ()), 2) if node.op != "STFT" else [(1, 2)]
        return [axis for axis, stride in strides if stride > 1 and shape and not isinstance(shape[axis], int)]

    def _broadcast_rows(self, node: Node) -> list[tuple[int, int, Dim]]:
        """Each operand and axis that has either one row or as many as the result, with that number."""
        is_broadcasting = has_trait(node.op, Trait.ELEMENTWISE) or node.is_op("MatMul", "Expand")
        if not is_broadcasting or node.fault or node.opset < _RANGE_FROM:
            return []
        results = zip((node.outputs[0].fact.shape or ())[::-1], self._shape(node.outputs[0])[::-1])
        return [
            (index, -1 - place, plain)
            for place, (dim, plain) in enumerate(results)
            for index, value in enumerate(node.inputs[:1] if node.op == "Expand" else node.inputs)
            for own in (value.fact.shape or ())[::-1][place : place + 1]
            if dim != plain and algebra.is_input_symbol(own) and algebra.is_input_symbol(plain) and own != plain
        ]

    def _repeat_row(self, edit: Edit, node: Node, index: int, axis: int, count: Dim, sizes: SizeWriter) -> None:
        """The runtime cannot tell which of two sizes a broadcast gives, and takes a Gather's from its indices."""
        op, value = Builder(edit, node), node.inputs[index]
        rows, own = op.Range(0, sizes.scalar(op, count), 1), op.squeeze(op.vector([op.size(value, axis)]), [0])
        places = op.Where(op.Less(rows, own), rows, 0)
        edit.set_input(node, index, op.Gather(value, places, axis=axis % op.rank(value)))

    def _unlike_axes(self, node: Node) -> list[int]:
        """Those on which the parts of a Concat must be equal, and no declaration tells the runtime that they are."""
        if self._model.may_assume_sizes or not node.is_op("Concat") or node.fault or not node.conditions:
            return []
        shapes = [value.fact.shape or () for value in node.inputs]
        return [
            a for a, dims in enumerate(zip(*shapes)) if a != node.attr("axis") % len(shapes[0]) and len(set(dims)) > 1
        ]

    def _equate(self, edit: Edit, node: Node, axes: list[int]) -> None:
        """Each part is cut to the shortest, which takes nothing from it wherever the Concat ran."""
        op, parts = Builder(edit, node), list(node.inputs)

        def shortest(axis: int) -> Value:
            dims = {part: op.shape(part)[axis] for part in parts}
            return next((p for p in parts if all(algebra.at_least(dim, dims[p]) for dim in dims.values())), parts[0])

        sizes = op.vector(op.size(shortest(axis), axis) for axis in axes)
        for index, part in enumerate(parts):
            edit.set_input(node, index, restated(op, part, axes, sizes))

    def _set(self, edit: Edit, node: Node, name: str, dims: list[Dim], sizes: SizeWriter) -> None:
        assert node.schema is not None
        op, old = Builder(edit, node), node.input(name)
        new = sizes.scalar(op, dims[0]) if old and old.fact.rank == 0 else sizes.vector(op, dims)
        if node.op == "Reshape" and misread_sizes(node.inputs[0], new):
            edit.before(node).replace(node, op.reshape_to(node.inputs[0], new))
        else:
            edit.set_input(node, node.schema.input_index[name], new)

    def _restate(self, edit: Edit, node: Node, axes: list[int], sizes: SizeWriter) -> None:
        op, shape = Builder(edit, node), self._shape(node.outputs[0])
        first, *others = op.copy(node)
        edit.before(node).replace(node, restated(op, first, axes, sizes.vector(op, [shape[a] for a in axes])), *others)


def _is_the_tail_of_a_cache(node: Node, cut: Cut) -> bool:
    """A cache is an input to which something is appended along this axis."""
    data, rank = node.inputs[0], node.inputs[0].fact.rank or 1
    is_tail = cut.start == -1 and isinstance(cut.end, int) and cut.end >= FAR and cut.step == 1
    joins = (each for each in data.readers if each.is_op("Concat") and each.inputs[0] is data)
    is_cache = (
        data.is_input and algebra.is_input_symbol(cut.size) and any(j.attr("axis") % rank == cut.axis for j in joins)
    )
    return is_tail and is_cache and node.inputs[1].fact.dtype == dtypes.INT64
