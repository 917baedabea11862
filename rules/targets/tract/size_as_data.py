from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from fixer.plugin import Builder, Context, Model, ModelRule, Node, Phase, Problem, Repair, Value, replacing

from .integers import as_integers, has_cast_like, is_symbolic

_NEED_NUMBERS = ("CumSum", "Einsum", "ArgMax", "ArgMin", "TopK", "Pow", "Mod")
_INDEXING = ("GatherElements", "GatherND", "ScatterElements", "ScatterND")


class SizeAsData(ModelRule):
    """A size, or data computed from one, is returned or goes into an operator that needs real integers.

    tract holds the result of Shape in its symbolic type, which it cannot return, and which differs from the int64
    of an If's other branch. All versions of tract need this.

        before: y = Shape(x)
        after:  y = CastLike(Shape(x), int64 {0})

    Safety: safe.
    """

    name = "size-as-data"
    target = "tract"
    is_workaround = True
    stage = "facts"
    order = Phase.OPERANDS
    cures = ("Unsupported DatumType in the public API TDim",)

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        known: dict[Value, bool] = {}
        for node in list(model.nodes()):
            if node.fault is not None:
                continue
            inputs = [index for index in _inputs_of_numbers(node) if is_symbolic(node.inputs[index], known)]
            returned = [] if node.scope.is_function else [value for value in node.outputs if value.exports]
            outputs = [value for value in returned if is_symbolic(value, known)]
            if (inputs or outputs) and has_cast_like(node, context):
                name = (node.inputs[inputs[0]] if inputs else outputs[0]).name
                # Real integers go in first, which may leave nothing to do for the outputs.
                write = (
                    partial(_with_real_inputs, node, inputs) if inputs else partial(_with_real_outputs, node, outputs)
                )
                repair = Repair("make it a real int64", replacing(node, write))
                yield Problem(f"tract holds {name!r} in its symbolic type", repair, node=node)
                known = {value: answer for value, answer in known.items() if not answer}


def _inputs_of_numbers(node: Node) -> list[int]:
    """The inputs that must be real integers, where the result is data."""
    if not node.outputs or node.outputs[0].fact.value is not None:
        return []
    if node.is_op(*_INDEXING):
        return [1]
    if node.is_op("Mul"):
        # tract tries to evaluate a factor that is a size when it loads the model.
        return [index for index, v in enumerate(node.inputs) if v.fact.value is not None and v.fact.numbers is None]
    return list(range(1 if node.is_op("TopK", "CumSum") else len(node.inputs))) if node.is_op(*_NEED_NUMBERS) else []


def _with_real_inputs(node: Node, indices: list[int], op: Builder) -> list[Value]:
    return op.copy(node, [as_integers(op, v) if index in indices else v for index, v in enumerate(node.inputs)])


def _with_real_outputs(node: Node, outputs: list[Value], op: Builder) -> list[Value]:
    return [as_integers(op, new) if old in outputs else new for old, new in zip(node.outputs, op.copy(node))]
