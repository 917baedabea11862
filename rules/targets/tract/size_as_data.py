from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from fixer.plugin import Context, Edit, Model, ModelRule, Node, Phase, Problem, Repair, Value

from .integers import as_integers, has_cast_like, is_symbolic

_NEED_NUMBERS = ("CumSum", "Einsum", "ArgMax", "ArgMin", "TopK", "Pow", "Mod")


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
            if node.is_op(*_NEED_NUMBERS) and node.fault is None and node.outputs[0].fact.value is None:
                for index, value in enumerate(node.inputs):
                    if (node.op, index) not in (("TopK", 1), ("CumSum", 1)) and is_symbolic(value, known):
                        yield from _cast(node, value.name, context, partial(_cast_input, node=node, index=index))
            if node.is_op("Mul") and node.fault is None and node.outputs[0].fact.value is None:
                for index, value in enumerate(node.inputs):
                    # tract tries to evaluate a factor that is a size when it loads the model.
                    if value.fact.value is not None and value.fact.numbers is None and is_symbolic(value, known):
                        yield from _cast(node, value.name, context, partial(_cast_input, node=node, index=index))
            for index, value in enumerate(node.outputs):
                if value.exports and not node.scope.is_function and is_symbolic(value, known):
                    yield from _cast(node, value.name, context, partial(_cast_output, node=node, index=index))
                    known.pop(value, None)


def _cast(node: Node, name: str, context: Context, apply: partial[None]) -> Iterator[Problem]:
    if has_cast_like(node, context):
        yield Problem(f"tract holds {name!r} in its symbolic type", Repair("make it a real int64", apply), node=node)


def _cast_input(edit: Edit, node: Node, index: int) -> None:
    edit.change_input(node, index, partial(as_integers, edit))


def _cast_output(edit: Edit, node: Node, index: int) -> None:
    edit.change_output(node, index, partial(as_integers, edit))
