"""What follows from pinned sizes: constants for the arithmetic on shapes, and numbers in the declarations."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import onnx

from ..building.builder import Builder
from ..files.protos import copied
from ..graph.edit import Edit
from ..graph.facts import ASSUMED, FAULTY, FED, OVERRIDABLE, RANDOM
from ..graph.view import Model, Node, Port, Scope
from ..rewriter.context import Context
from ..rewriter.rule import Meaning, Problem, Repair
from ..sizes import algebra
from ..text import counted

_UNSURE = ASSUMED | FAULTY | OVERRIDABLE | RANDOM


def _live_scopes(model: Model) -> list[Scope]:
    return [scope for scope in model.main.nested() if not scope.is_dead]


def _follows_from_sizes(node: Node) -> bool:
    facts = [value.fact for value in node.outputs if value]
    return bool(facts) and all(f.numbers is not None and f.marks & FED and not f.marks & _UNSURE for f in facts)


def decided_branches(model: Model, cause: str = "the static shapes") -> Iterator[Problem]:
    for node in (node for scope in _live_scopes(model) for node in list(scope) if node.is_op("If")):
        taken, marks = next((body for body in node.bodies if body.guard == 1), None), node.inputs[0].fact.marks
        if taken is not None and not marks & _UNSURE and not node.fault and not node.removed:
            repair = Repair(f"inline its {taken.title}", partial(_inline, node, taken), meaning=Meaning.WHOLE_MODEL)
            yield Problem(f"{cause} decide its condition", repair, node=node)


def _inline(node: Node, taken: Scope, edit: Edit) -> None:
    edit.replace(node, *Builder(edit, node).inline(taken, []))


def shape_arithmetic(model: Model) -> Iterator[Problem]:
    nodes = dict.fromkeys(node for scope in _live_scopes(model) for node in scope if _follows_from_sizes(node))

    def fold(edit: Edit) -> None:
        for node in reversed(nodes):
            if any(value.outputs or value.exports for value in node.outputs):
                edit.before(node)
                edit.replace(node, *(value and edit.constant(value.fact.numbers) for value in node.outputs))
            else:
                edit.remove(node)

    if nodes:
        repair = Repair("fold them into constants", fold, meaning=Meaning.WHOLE_MODEL)
        yield Problem(f"the static shapes determine the results of {counted(len(nodes), 'node')}", repair)


def declarations(model: Model, context: Context) -> Iterator[Problem]:
    """One repair for all, as they follow from what the user asked."""
    wanted: dict[Port, onnx.TypeProto] = {port: declared for _, port, declared in context.claims.corrections()}
    for scope in _live_scopes(model):
        for port in (*(scope.inputs if scope.parent else ()), *scope.outputs, *scope.annotations):
            shape = port.value.fact.shape
            if port.info is None or port.value.removed or shape is None or port.value.fact.marks & _UNSURE & ~RANDOM:
                continue
            declared = copied(wanted.get(port, port.info.type))
            for stated, dim in zip(declared.tensor_type.shape.dim, shape):
                if isinstance(dim, int):
                    stated.dim_value = dim
                elif algebra.is_input_symbol(dim) and algebra.text(dim) in context.freed_names:
                    stated.dim_param = algebra.text(dim)
            if declared != port.info.type:
                wanted[port] = declared

    def declare(edit: Edit) -> None:
        for port, declared in wanted.items():
            edit.declare(port, declared)

    if wanted:
        message = f"the old sizes remain in {counted(len(wanted), 'shape annotation')}"
        yield Problem(message, Repair("write the shapes that follow from the new inputs", declare))
