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
    Scope,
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
_LOWEST = float(np.finfo(np.float32).min)
_MOST_SUMMED = 4


class Float16Mask(ModelRule):
    """An attention mask holds a number that float16 cannot, and a target computes in float16.

    Such a number becomes infinite there, or overflows when two masks are added. It is replaced by -10,000, but only if
    all that it reaches ends in a Softmax. Masked scores are then made equal, as they are in float32, so a row that is
    masked throughout stays the same too. An IsNaN that finds such a row after the Softmax also looks at its scores.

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
    with_scores: set[Value] = field(default_factory=set)
    """The sums of a mask and scores. A smaller mask does not swallow those, so the sum no longer equals it."""
    guards: dict[Node, list[Node]] = field(default_factory=dict)
    """For a Softmax that gives NaN in a row of minus infinity, the IsNaN nodes that find it."""
    misused: list[Node] = field(default_factory=list)
    has_sums: bool = False
    """Whether a mask is added to a mask, which masks twice as much."""

    @classmethod
    def of(cls, sources: dict[Value, Array]) -> _Reach:
        reach = cls({value: {value} for value in sources})
        for node in next(iter(sources)).scope:
            if any(value in reach.origins for value in (*node.inputs, *node.captured)):
                reach.visit(node)
        tested = _tested_for_nan(next(iter(sources)).scope)
        for softmax in (node for node in reach.softmaxes if node.outputs[0] in tested):
            arrays = [sources[origin] for origin in reach.origins[softmax.inputs[0]]]
            reach.visit_tested(softmax, {float(number) for array in arrays for number in np.unique(array) if number})
        return reach

    def visit_tested(self, softmax: Node, numbers: set[float]) -> None:
        """With a finite mask, no row is NaN any more."""
        if min(numbers) * (_MOST_SUMMED if self.has_sums else 1) >= _LOWEST:
            return
        # Only then does the second level of the smaller mask stand for minus infinity alone.
        two_overflow = not self.has_sums or 2 * max(numbers) < _LOWEST
        if two_overflow and (guards := _guards(softmax)):
            self.guards[softmax] = guards
        else:
            self.misused.append(softmax)

    def visit(self, node: Node) -> None:
        masked = [value for value in node.inputs if value in self.origins]
        plain = [value for value in node.inputs if value not in self.origins]
        if node.is_op("Softmax"):
            self.softmaxes.append(node)
        elif node.is_op("Shape", "Size") or (node.is_op("CastLike") and node.inputs[0] in plain):
            return
        elif node.is_op("Equal") and all(map(_is_whole, plain)) and self.with_scores.isdisjoint(masked):
            self.origins[masked[0]] |= self.origins[masked[-1]]
        elif self._passes_on(node, plain):
            scores = [value for value in plain if value.fact.dtype == dtypes.FLOAT and not _is_whole(value)]
            self.scores += [value for value in scores if value.fact.marks & FED]
            if (node.op == "Add" and scores) or not self.with_scores.isdisjoint(masked):
                self.with_scores.update(node.outputs)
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


def _tested_for_nan(scope: Scope) -> set[Value]:
    """The values whose NaN may reach a node that tests for it."""
    tested: set[Value] = set()
    has_test = any(has_trait(op, Trait.READS_NAN) for op in scope.model.operators)
    for node in reversed(list(scope)) if has_test else ():
        if has_trait(node.op, Trait.READS_NAN) or node.bodies or node.function or not tested.isdisjoint(node.outputs):
            tested.update((*node.inputs, *node.captured))
    return tested


def _guards(softmax: Node) -> list[Node]:
    """The IsNaN nodes of `Where(IsNaN(p), other, p)`, if nothing else reads p."""
    (weights,) = softmax.outputs
    guards = [node for node in weights.readers if node.is_op("IsNaN")]
    choices = (node for node in weights.readers if node not in guards)
    are_replaced = all(
        node.is_op("Where") and node.inputs[0].producer in guards and node.inputs[1] is not weights for node in choices
    )
    has_one_axis = softmax.opset >= 13 or softmax.attr("axis") in (-1, (weights.fact.rank or 0) - 1)
    return guards if are_replaced and has_one_axis else []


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
        for guard in reach.guards.get(softmax, ()):
            op = Builder(edit, guard)
            best = op.reduce("Max", scores, [softmax.attr("axis")])
            edit.replace(guard, op.Or(op.IsNaN(softmax.outputs[0]), op.Less(best, 1.5 * _STEP)))
    edit.changes_facts = True
