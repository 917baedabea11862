from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import onnx

from fixer.plugin import (
    FED,
    Array,
    Builder,
    Context,
    Edit,
    Meaning,
    Model,
    ModelRule,
    Node,
    Phase,
    Problem,
    Repair,
    Trait,
    Value,
    dtypes,
    has_trait,
)

# In float32, a score that is added to such a number is lost in it.
_HUGE = -1e9
_STEP = -1e4
_LARGEST_SCORE = 4900
_LARGEST_TABLE = 1 << 24
_PASSING = ("Expand", "Trilu", "Concat", "Where", "Add", "Cast", "CastLike")
_DEPTH = 8


class Float16Mask(ModelRule):
    """An attention mask holds a number that float16 cannot, and a target computes in float16.

    Such a number becomes infinite there, or overflows when two masks are added. It is replaced by -10,000, but only if
    all that it reaches ends in a Softmax. Masked scores are then made equal, as they are in float32, so a row that is
    masked throughout stays the same too.

        before: y = Softmax(Add(scores, Where(keep, 0, -3.4e38)))
        after:  y = Softmax(Max(Add(scores, Where(keep, 0, -10000)), -5000))

    Safety: safe, for scores between -4,900 and 4,900. A `needs` line leaves out the inputs that give larger ones.
    """

    name = "float16-mask"
    stage = "facts"
    order = Phase.SEARCH
    is_workaround = True

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        sources = {
            value: array
            for value in model.main.definitions()
            if context.has_float16_target and (array := _mask(value)) is not None
        }
        while sources and (reach := _Reach.of(sources)).misused:
            # All that meet such a value keep their size, as they may be compared with it.
            sources = {value: array for value, array in sources.items() if value not in reach.origins_of_misused}
        if sources and reach.softmaxes:
            has_levels = reach.has_sums or len({n for array in sources.values() for n in array[array <= _HUGE]}) > 1
            repair = Repair(
                f"mask with {_STEP:g}",
                lambda edit: _shrink(edit, sources, reach, has_levels),
                meaning=Meaning.WHOLE_MODEL,
                holds_up_to=dict.fromkeys(reach.scores, _LARGEST_SCORE),
            )
            yield Problem("its mask holds a number that float16 cannot", repair, node=reach.softmaxes[0])


def _mask(value: Value) -> Array | None:
    if value.fact.dtype != dtypes.FLOAT or value.exports or value.is_input or (value.fact.size or 1) > _LARGEST_TABLE:
        return None
    if value.producer is not None and value.producer.is_op("ConstantOfShape"):
        tensor = value.producer.attr("value")
    else:
        # Reading every weight would take long.
        is_weight = all(reader.is_op("MatMul", "Gemm", "Conv") for reader in value.readers)
        tensor = None if is_weight else value.stored_tensor
    array = value.constant if tensor is None else value.scope.model.read_array(tensor)
    is_stored = tensor is not None or (value.producer is not None and value.producer.is_op("Constant"))
    return (
        array if is_stored and array is not None and (array <= _HUGE).any() and not array[array > _HUGE].any() else None
    )


@dataclass
class _Reach:
    """Where the masks go."""

    origins: dict[Value, set[Value]]
    softmaxes: list[Node] = field(default_factory=list)
    scores: list[Value] = field(default_factory=list)
    """What the masks are added to, or stand beside."""
    misused: list[Node] = field(default_factory=list)
    has_sums: bool = False
    """Whether a mask is added to a mask, which masks twice as much."""

    @classmethod
    def of(cls, sources: dict[Value, Array]) -> _Reach:
        reach = cls({value: {value} for value in sources})
        for node in next(iter(sources)).scope:
            if any(value in reach.origins for value in (*node.inputs, *node.captured)):
                reach.visit(node)
        return reach

    def visit(self, node: Node) -> None:
        masked = [value for value in node.inputs if value in self.origins]
        plain = [value for value in node.inputs if value not in self.origins]
        if node.is_op("Softmax"):
            self.softmaxes.append(node)
        elif node.is_op("Shape", "Size") or (node.is_op("CastLike") and node.inputs[0] in plain):
            return
        elif node.is_op("Equal") and all(_is_whole(value) for value in plain):
            self.origins[masked[0]] |= self.origins[masked[-1]]
        elif self._passes_on(node, plain):
            self.scores += [value for value in plain if value.fact.dtype == dtypes.FLOAT and value.fact.marks & FED]
            self.has_sums |= node.op == "Add" and not plain
            self.origins |= {output: set().union(*map(self.origins.__getitem__, masked)) for output in node.outputs}
        else:
            self.misused.append(node)

    def _passes_on(self, node: Node, plain: list[Value]) -> bool:
        if any(value.exports or value.fact.dtype != dtypes.FLOAT for value in node.outputs) or node.domain:
            return False
        if node.op == "Mul":
            return len(plain) == 1 and _is_whole(plain[0])
        return node.op in _PASSING or has_trait(node.op, Trait.MOVES_ELEMENTS)

    @property
    def origins_of_misused(self) -> set[Value]:
        read = (value for node in self.misused for value in (*node.inputs, *node.captured))
        found = set().union(*(self.origins.get(value, ()) for value in read))
        while more := {each for group in self.origins.values() if group & found for each in group} - found:
            found |= more
        return found


def _is_whole(value: Value, depth: int = _DEPTH) -> bool:
    """Whether it was made of integers, as `1 - mask` is."""
    node = value.producer
    if value.fact.dtype not in dtypes.FLOATS:
        return True
    if value.constant is not None:
        return bool(np.isin(value.constant, (0, 1)).all())
    if node is None or not depth:
        return False
    keeps = node.is_op("Sub", "Mul", "Cast", "Expand", "Where") or has_trait(node.op, Trait.MOVES_ELEMENTS)
    return keeps and all(_is_whole(each, depth - 1) for each in node.inputs if each)


def _shrink(edit: Edit, sources: dict[Value, Array], reach: _Reach, has_levels: bool) -> None:
    for value, array in sources.items():
        smaller = np.select([np.isinf(array), array <= _HUGE], [2 * _STEP, _STEP]).astype(np.float32)
        if value.producer is not None and value.producer.is_op("ConstantOfShape"):
            edit.set_attr(value.producer, "value", onnx.numpy_helper.from_array(smaller))
        else:
            edit.store(value, smaller)
    for softmax in reach.softmaxes:
        op, scores = Builder(edit, softmax), softmax.inputs[0]
        if has_levels:
            # Where a whole row is masked, those that are masked least share it.
            levelled = op.Where(
                op.Less(scores, _STEP / 2), op.Mul(op.Floor(op.Add(op.Div(scores, _STEP), 0.5)), _STEP), scores
            )
        else:
            levelled = op.Max(scores, _STEP / 2)
        edit.set_input(softmax, 0, levelled)
    edit.changes_facts = True
