"""Gives the inputs the shapes that the user asks for. These rules run with `--shape` and `--pin` only."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial

from ..errors import UsageError
from ..files.protos import copied
from ..freeing.planner import Freeing, Stuck
from ..graph.edit import Edit
from ..graph.facts import Shape, declared_text
from ..graph.view import Model, Port, Value
from ..options import Dimensions, Options
from ..rewriter.context import Context
from ..rewriter.rule import Meaning, ModelRule, Phase, Problem, Repair
from ..sizes import algebra
from ..sizes.algebra import Expr
from ..text import counted
from . import interface, pinning


class DynamicInputs(ModelRule):
    """Pins or renames the dimensions that are dynamic, before anything is inferred."""

    name = "input-shape"
    order = Phase.REFUSAL

    def __init__(self, wanted: Mapping[Port, Dimensions]) -> None:
        self.wanted = wanted
        self.has_pinned = all(isinstance(dim, int) for dims in wanted.values() for dim in dims if dim != "")

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for port, dims in self.wanted.items():
            assert port.info is not None
            declared = copied(port.info.type)
            claims = declared.tensor_type.shape.dim
            declared.tensor_type.shape.SetInParent()
            for stated, dim in zip(claims or [claims.add() for _ in dims], dims):
                if dim != "" and stated.dim_value <= 0:
                    setattr(stated, "dim_value" if isinstance(dim, int) else "dim_param", dim)
                    self.has_pinned |= isinstance(dim, int)
            if declared != port.info.type:
                repair = Repair(
                    f"declare it {declared_text(declared)}", partial(Edit.declare, port=port, declared=declared)
                )
                yield Problem(f"it is declared {declared_text(port.info.type)}", repair, subject=port.value.name)


class InputShape(ModelRule):
    """The inputs get the shapes that `--shape` and `--pin` ask for, and the graph follows.

    After pinning, arithmetic on shapes becomes constants and a branch that it decides is inlined. To free a
    dimension, its traced size is followed through the graph, and taken out of each node that holds it.

        before: (float[1, 3, 4] x) { y = Reshape(x, {1, 12}) }
        after:  (float[batch, 3, 4] x) { y = Reshape(x, {-1, 12}) }

    Safety: safe. A freed batch must give, row for row, what the original gives.
    """

    name = "input-shape"
    stage = "facts"
    order = Phase.OPERANDS

    def __init__(self, inputs: DynamicInputs | None = None) -> None:
        self._inputs = inputs or DynamicInputs({})

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        if any(node.fault for node in model.main):
            return
        steps = [self._inputs.scan(model, context), self._freed(model, context)]
        if self._inputs.has_pinned:
            steps += [pinning.decided_branches(model), pinning.shape_arithmetic(model)]
        for step in (*steps, pinning.declarations(model, context)):
            if problems := list(step):
                yield from problems
                return

    def _freed(self, model: Model, context: Context) -> Iterator[Problem]:
        shapes: dict[Value, Shape] = {}
        traced: dict[Expr, int] = {}
        pinned: dict[Expr, int] = {}
        for port, dims in (pair for pair in self._inputs.wanted.items() if not pair[0].value.removed):
            shape = list(port.value.fact.shape or ())
            for axis, (old, dim) in enumerate(zip(shape, dims)):
                if isinstance(old, int) and dim not in ("", old):
                    shape[axis] = symbol = algebra.input_symbol(
                        dim if isinstance(dim, str) else f"axis{axis}_{old}_to_{dim}"
                    )
                    pinned |= {symbol: dim} if isinstance(dim, int) else {}
                    if traced.setdefault(symbol, old) != old:
                        raise UsageError(
                            f"{dim!r} is given to dimensions of {traced[symbol]} and of {old}; use different names"
                        )
            shapes[port.value] = tuple(shape)
        if not traced:
            return
        sizes = ", ".join(f"{size} to {pinned.get(symbol, symbol)}" for symbol, size in traced.items())
        try:
            freeing = context.freeing(traced, shapes)
        except Stuck as stuck:
            message = f"the input size cannot change from {sizes}: {stuck}"
            yield Problem(message, advice="export it with that size", node=stuck.node)
            return
        if opset := freeing.needs_newer_opset(model):
            message = f"changing the input size from {sizes} needs opset {opset}"
            yield Problem(message, Repair("raise the opset", lambda edit: edit.require_opset(opset)))
            return
        freeing.pinned = pinned
        summary = f"change the input size from {sizes}, which rewrites {counted(len(freeing.changed), 'node')}"
        apply = partial(self._free, freeing, shapes)
        repair = Repair(summary, apply, same_results_if=freeing.at_traced_sizes, meaning=Meaning.WHOLE_MODEL)
        yield Problem("the model was exported at a fixed size", repair, subject=next(iter(shapes)).name)

    def _free(self, freeing: Freeing, shapes: Mapping[Value, Shape], edit: Edit) -> None:
        freeing.apply(edit)
        for port in self._inputs.wanted:
            assert port.info is not None
            declared = copied(port.info.type)
            for stated, dim in zip(declared.tensor_type.shape.dim, shapes[port.value]):
                if dim in freeing.traced:
                    stated.dim_param = algebra.text(dim)
            edit.declare(port, declared)


def rules_for(model: Model, options: Options) -> list[ModelRule]:
    wanted = interface.wanted_shapes(model, options)
    inputs = DynamicInputs({port: dims for port, dims in wanted.items() if port.value.name not in options.bindings})
    return [inputs, InputShape(inputs)] if inputs.wanted else []
