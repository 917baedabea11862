"""Writes every size in a model in one way, for a runtime that compares sizes by how they are written."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from fixer.plugin import OVERRIDABLE, Builder, Dim, Edit, Model, Node, Scope, Value, algebra, dtypes

from .size_writer import SizeWriter, restated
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
_SLICE_TAKES_INPUTS = 10


class PlainSizes:
    """`simplified` gives a size its plainest form at the sizes that the model runs at."""

    def __init__(self, model: Model, simplified: Callable[[Dim], Dim]) -> None:
        self._model, self._simplified = model, simplified

    @property
    def has_work(self) -> bool:
        main = self._model.main
        return main.opsets.get("", 0) >= _SLICE_TAKES_INPUTS and any(
            next(self._operands(node), None) or self._divided_axes(node) for scope in main.nested() for node in scope
        )

    def write(self, edit: Edit) -> None:
        self._write_scope(edit, self._model.main, SizeWriter(()))

    def _write_scope(self, edit: Edit, scope: Scope, sizes: SizeWriter) -> None:
        self._learn([port.value for port in scope.inputs], sizes)
        # New nodes change what inference knows, so all is read first.
        work = [(node, list(self._operands(node)), self._divided_axes(node)) for node in scope]
        for node, operands, axes in work:
            for body in node.bodies:
                self._write_scope(edit, body, sizes.inner())
            if all(sizes.has(dim) for _, dims in operands for dim in dims):
                for name, dims in operands:
                    self._set(edit, node, name, dims, sizes)
            outputs = list(node.outputs)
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
        shape = self._shape(node.outputs[0])
        strides = enumerate(node.attr("strides", ()), 2) if node.op != "STFT" else [(1, 2)]
        return [axis for axis, stride in strides if stride > 1 and shape and not isinstance(shape[axis], int)]

    def _set(self, edit: Edit, node: Node, name: str, dims: list[Dim], sizes: SizeWriter) -> None:
        assert node.schema is not None
        op, old = Builder(edit, node), node.input(name)
        new = sizes.scalar(op, dims[0]) if old and old.fact.rank == 0 else sizes.vector(op, dims)
        edit.set_input(node, node.schema.input_index[name], new)

    def _restate(self, edit: Edit, node: Node, axes: list[int], sizes: SizeWriter) -> None:
        op, shape = Builder(edit, node), self._shape(node.outputs[0])
        first, *others = op.copy(node)
        edit.before(node).replace(node, restated(op, first, axes, sizes.vector(op, [shape[a] for a in axes])), *others)
