"""Tells from the graph whether a node is known to keep the rows of a batch apart. Any other is taken to mix them."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from ..graph.view import Node, Scope, Value
from ..inference import ranges
from ..inference.operators import Trait, has_trait
from ..inference.walker import Inference
from ..sizes import algebra
from ..sizes.algebra import Dim, Expr
from .factors import quotient
from .row_axes import kept_apart
from .row_layout import RowLayout, RowsOf, shape_of
from .row_numbers import RowNumbers

_SIZE_OPERANDS = {"Reshape": 1, "Expand": 1, "Tile": 1, "Split": 1, "ConstantOfShape": 0, "Range": 1, "Resize": 3}
_SIZE_OPERANDS |= {"MaxUnpool": 2, "AffineGrid": 1}
_LOOKUPS = ("Gather", "GatherND", "ScatterND", "MaxUnpool")
_NOT_BROADCAST = ("GatherElements", "ScatterElements", "Compress")
_BLIND = ("Shape", "Size", "SequenceLength", "OptionalHasElement")


class Mixing:
    """Its answers rest on the facts that the nodes have at that moment, and on those before them."""

    def __init__(self, inference: Inference, batch: Expr, rows_of: RowsOf) -> None:
        self._inference, self._batch = inference, batch
        self._layout, self._numbers = RowLayout(batch, rows_of), RowNumbers(batch)
        self._selections = self._layout.selections

    def mixer(self, node: Node, patched: Collection[Value] = (), *, is_rewritten: bool = False) -> Node | None:
        """The node, or the first in its bodies or its function, that may mix rows.

        `patched` operands are written anew for the batch. A node that `is_rewritten` must only keep the rows.
        """
        inner = next(filter(None, map(self.mixer, self._inner_nodes(node))), None)
        is_apart = self._keeps_rows(node) and (is_rewritten or self._is_known_apart(node, patched))
        return inner or (None if is_apart else node)

    def _inner_nodes(self, node: Node) -> Iterator[Node]:
        scopes: list[Scope] = [*node.bodies, *filter(None, [node.function])]
        for inner in (inner for scope in scopes if not scope.is_dead for inner in scope):
            if inner.function:
                # A function holds the facts of its latest call.
                self._inference.infer(inner)
            yield inner

    def _keeps_rows(self, node: Node) -> bool:
        """Whether each result has the batch once, if an operand has it."""
        reads = node.inputs[:1] if node.is_op("CastLike") else node.inputs
        if node.is_op(*_BLIND) or not any(map(self._layout.lengths_with_rows, reads)):
            return True
        return not any(self._loses_rows(value) for value in node.outputs if value.outputs or value.exports)

    def _loses_rows(self, value: Value) -> bool:
        shape = value.fact.shape
        if shape is None:
            return False
        if counts := {s for dim in shape for s in algebra.symbols_in(dim) if not algebra.is_input_symbol(s)}:
            if not self._layout.rows(value):
                self._selections.counts |= counts
            # Otherwise each row has what was chosen from all of them.
            return bool(self._layout.rows(value)) and bool(self._layout.selected_axes(value))
        return [rows.size for rows in self._layout.rows(value)] != [self._batch]

    def counts_all_rows(self, node: Node) -> list[Value]:
        """The operands that tell it how many rows there are, other than to size its result."""
        if node.function or all(_is_followed(value) for value in node.outputs if value) or node.is_op(*_BLIND):
            return []
        is_cut = node.is_op("Slice") and (bool(self._layout.rows(node.inputs[0])) or self._takes_all_chosen(node))
        data = (
            v for index, v in enumerate(node.inputs) if index != _SIZE_OPERANDS.get(node.op) and not (index and is_cut)
        )
        counts = {self._batch, *self._selections.counts}
        return [value for value in data if not all(counts.isdisjoint(algebra.symbols_in(n)) for n in sizes_in(value))]

    def _is_known_apart(self, node: Node, patched: Collection[Value]) -> bool:
        if not any(value.exports or not all(r.is_op(*_BLIND) for r in value.readers) for value in node.outputs):
            # Only its sizes are read.
            return True
        if any(value not in patched for value in self.counts_all_rows(node)):
            return False
        if node.is_op("NonZero", "NonMaxSuppression"):
            if any(map(self._numbers.steps, node.inputs)) or not self._note_found_places(node):
                return False
        elif node.is_op(*_LOOKUPS) and not self._numbers.picks_columns(node):
            if any(self._numbers.steps(value) for value in (node.inputs[0], *node.inputs[2:])):
                return False
            if self._numbers.steps(node.inputs[1]) and not self._reads_own_rows(node):
                return False
        elif not self._numbers.follow(node):
            return False
        if node.is_op(*_BLIND) or node.function:
            return True
        for index, value in enumerate(node.inputs[:1] if node.is_op("CastLike") else node.inputs):
            axes = set(self._layout.lengths_with_rows(value))
            joined = axes.difference(kept_apart(node, index, len(shape_of(value))) if axes else ())
            if joined and value not in patched and not self._takes_whole_rows(node, index, patched):
                return False
        if node.is_op("Compress"):
            self._layout.note_mask(node.inputs[1], node.outputs[0])
        return self._are_aligned(node, patched) and self._pairs_own_choices(node, patched)

    def _note_found_places(self, node: Node) -> bool:
        """What a NonZero finds has one coordinate that counts through the batch, or through what was chosen from it."""
        data = node.inputs[0]
        if any(rows.copies is None for rows in self._layout.rows(data)):
            return False
        if node.op == "NonZero":
            self._layout.note_mask(data, node.outputs[0])
        steps = tuple(self._layout.step_along(data, axis) or 0 for axis in range(len(shape_of(data))))
        # NonMaxSuppression gives the batch, the class and the box.
        return self._numbers.note(node.outputs[0], steps if node.op == "NonZero" else (*steps[:1], 0, 0))

    def _pairs_own_choices(self, node: Node, patched: Collection[Value]) -> bool:
        """Whether the elements that were chosen from all rows meet only those of their own row."""
        chosen = [[shape_of(value)[axis] for axis in self._layout.selected_axes(value)] for value in node.inputs]
        if not any(chosen):
            return True
        if node.is_op("Reshape", "Flatten", "Tile"):
            return self._keeps_their_order(node)
        if node.is_op(*_LOOKUPS):
            if (
                chosen[1]
                and self._layout.rows(node.inputs[0])
                and (node.inputs[1] in patched or not self._reads_own_rows(node))
            ):
                return False
            chosen = chosen[1:]
        counts = [count for own in chosen for count in own]
        return all(self._selections.are_equal(count, counts[0]) for count in counts)

    def _keeps_their_order(self, node: Node) -> bool:
        """Whether each chosen element stays beside the others of its row."""
        data, result = node.inputs[0], node.outputs[0]
        axes = self._layout.selected_axes(data), self._layout.selected_axes(result)
        if not axes[1]:
            return self._layout.is_in_row_order(data)
        if len(axes[0]) != 1 or len(axes[1]) != 1:
            return False
        (old,), (new,) = axes
        before, after = shape_of(data), shape_of(result)
        if node.is_op("Tile"):
            return bool(before[old] == after[new])
        # Where it cuts them into blocks, each row must fill its own.
        has_whole_blocks = quotient(after[new], before[old]) is not None or self._layout.is_in_row_order(data)
        return has_whole_blocks and bool(algebra.product(before[:old]) == algebra.product(after[:new]))

    def _are_aligned(self, node: Node, patched: Collection[Value]) -> bool:
        """`batch * heads` and `heads * batch` are equal sizes, and a row lies elsewhere in each."""
        is_unpatched = not any(value in patched for value in node.inputs[:2])
        if node.is_op(*_NOT_BROADCAST) and is_unpatched and not self._reaches_every_row(node):
            return False
        copies: dict[Dim, set[Dim]] = {}
        for value in node.inputs:
            for rows in (rows for rows in self._layout.rows(value) if rows.copies):
                copies.setdefault(shape_of(value)[rows.axis], set()).add(rows.copies or 1)
        return node.is_op(*_LOOKUPS) or all(len(each) == 1 for each in copies.values())

    def _reaches_every_row(self, node: Node) -> bool:
        """Shorter indices, or a shorter condition, would reach the first rows alone."""
        data, condition = node.inputs[:2]
        lengths, own = (self._layout.lengths_with_rows(value) for value in (data, condition))
        if not node.is_op("Compress"):
            return lengths == own or (node.is_op("GatherElements") and not lengths)
        if not lengths and not own:
            return True
        if (axis := node.attr("axis")) is None:
            are_in_order = all(map(self._layout.is_in_row_order, node.inputs))
            return are_in_order and shape_of(condition) == (algebra.product(shape_of(data)),)
        covered = lengths.get(axis % len(shape_of(data)))
        return not own if covered is None else shape_of(condition) == (covered,)

    def _takes_whole_rows(self, node: Node, index: int, patched: Collection[Value]) -> bool:
        """For a node that works along the batch's own axis."""
        data = node.inputs[0]
        if node.is_op("Concat"):
            return len(blocks := set(map(self._layout.block, node.inputs))) == 1 and None not in blocks
        if node.is_op("GatherElements"):
            return index == 1 and not self._layout.rows(data)
        if index or not node.is_op("Split", "Slice", *_LOOKUPS):
            return False
        if any(value in patched for value in node.inputs[1:3]):
            return True
        if node.is_op(*_LOOKUPS):
            return self._reads_own_rows(node)
        return self._takes_all_chosen(node) or self._cuts_between_copies(node)

    def _takes_all_chosen(self, node: Node) -> bool:
        """torch writes `y[mask] = f(x[mask])` with a Slice to as many elements as the mask has."""
        data = node.inputs[0]
        if (
            not node.is_op("Slice")
            or self._layout.selected_axes(data) != [0]
            or _has_a_step(node)
            or not node.input("ends")
        ):
            return False
        is_from_the_start = node.integers("starts") == [0] and (not node.input("axes") or node.integers("axes") == [0])
        ends = sizes_in(node.inputs[2])
        return is_from_the_start and len(ends) == 1 and self._selections.are_equal(ends[0], shape_of(data)[0])

    def _cuts_between_copies(self, node: Node) -> bool:
        data, block = node.inputs[0], self._layout.block(node.inputs[0])
        if block is None:
            return shape_of(data) == shape_of(node.outputs[0]) and node.is_op("Slice") and not _has_a_step(node)
        axis = self._layout.rows(data)[0].axis
        lengths = [shape_of(value)[axis] for value in node.outputs if shape_of(value)]
        if node.is_op("Slice"):
            axes = [each % len(shape_of(data)) for each in node.integers("axes") or range(len(shape_of(data)))]
            starts = node.attr("starts") or sizes_in(node.inputs[1])
            if axis not in axes or len(starts) <= axes.index(axis) or _has_a_step(node, axes.index(axis)):
                return False
            lengths.append(starts[axes.index(axis)])
        return all(length == 0 or quotient(length, block) is not None for length in lengths)

    def _reads_own_rows(self, node: Node) -> bool:
        """Whether the indices count through the batch just as the data does."""
        data, indices = node.inputs[:2]
        if node.is_op("MaxUnpool"):
            return bool(self._layout.rows(data))
        steps, rank = self._numbers.steps(indices), len(shape_of(data))
        if not steps or not self._layout.lengths_with_rows(data):
            return False
        if indices.fact.range is not None and ranges.of(indices).low < 0 and not set(steps) <= {0, 1}:
            # A negative place would count from the end of the row before.
            return False
        if node.is_op("Gather"):
            return steps == (self._layout.step_along(data, node.attr("axis") % rank),)
        axes = range(node.attr("batch_dims", 0), rank)[: len(steps)]
        return len(steps) == shape_of(indices)[-1] and steps == tuple(
            self._layout.step_along(data, a) or 0 for a in axes
        )


def sizes_in(value: Value) -> list[Dim]:
    """The whole numbers and the sizes among its elements, as far as inference follows them."""
    items = [] if value.fact.value is None else value.fact.value.ravel().tolist()
    return [item for item in items if item is not None and not isinstance(item, float | str | bytes)]


def _is_followed(value: Value) -> bool:
    return value.fact.value is not None and not value.exports and all(n is not None for n in value.fact.value.flat)


def _has_a_step(node: Node, place: int | None = None) -> bool:
    steps = node.integers("steps") if node.input("steps") else []
    return steps is None or any(step != 1 for step in (steps if place is None else steps[place : place + 1]))


def slides(node: Node) -> bool:
    """Whether it treats the axis that it mixes as a length, which no model does with its batch."""
    return has_trait(node.op, Trait.SLIDES) or node.is_op("Attention", "Range", "Trilu")


def may_slide(node: Node) -> bool:
    """Whether it mixes positions as attention does, and as a model that saw one row may do by chance."""
    return node.is_op("MatMul", "Einsum", "CumSum")
