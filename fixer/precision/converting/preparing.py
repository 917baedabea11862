"""Rewrites that come before a conversion, and change no result. Afterwards each value has one type and its own name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from ...building.builder import Builder
from ...graph import dtypes
from ...graph.edit import Edit
from ...graph.view import Model, Node, Value
from ...rewriter.rule import Meaning, Problem, Repair
from ...running.candidate import Candidate
from ...text import counted
from .flow import floats, is_product

# From here on, QuantizeLinear and DequantizeLinear take half types.
_QUANTIZERS_TAKE_HALVES = 19


def problem(message: str, action: str, apply: Callable[[Edit], object]) -> Problem:
    return Problem(message, Repair(action, apply, meaning=Meaning.WHOLE_MODEL))


def problems(candidate: Candidate) -> Iterator[Problem]:
    """Each is repaired, and the model inferred again, before the next is asked for."""
    model = candidate.model
    while calls := [node for node in model.main.nested_nodes() if node.function and _computes_floats(node)]:
        action = f"inline {counted(len(calls), 'call')}"
        yield problem("each call of a function may need its own types", action, partial(_inline, calls))
    if casts := [node for node in model.main.nested_nodes() if node.is_op("CastLike") and floats(*node.outputs)]:
        action = f"write {counted(len(casts), 'CastLike node')} as Cast"
        yield problem("CastLike ties two values to one type", action, partial(_as_plain_casts, casts))
    if values := _namesakes(model):
        yield problem(
            "subgraphs use the same names", f"rename {counted(len(values), 'value')}", partial(_rename, values)
        )
    if _has_quantizers_of_float32_only(model) and _may_raise_the_opset(candidate):
        message = f"its quantizers take {candidate.options.half_type} only from opset {_QUANTIZERS_TAKE_HALVES} on"
        yield problem(message, "raise the opset", partial(Edit.require_opset, opset=_QUANTIZERS_TAKE_HALVES))


def _computes_floats(call: Node) -> bool:
    assert call.function is not None
    inner = list(call.function.nested_nodes())
    values = (value for node in (call, *inner) for value in (*node.inputs, *node.outputs))
    return any(value.fact.dtype in dtypes.FLOATS for value in values)


def _inline(calls: Sequence[Node], edit: Edit) -> None:
    for call in calls:
        assert call.function is not None
        inputs = [call.input(index) for index in range(len(call.inputs))]
        edit.infer(call)
        edit.replace(call, *Builder(edit, call).inline(call.function, inputs, call.function.bindings))


def _as_plain_casts(nodes: Sequence[Node], edit: Edit) -> None:
    for node in nodes:
        edit.set_input(node, 1, None)
        edit.set_op(node, "Cast")
        edit.set_attr(node, "to", dtypes.FLOAT)


def _namesakes(model: Model) -> list[Value]:
    """The runs know a value by its name, and two branches may use the same."""
    counts: Counter[str] = Counter()
    found = []
    for value in dict.fromkeys(value for scope in model.main.nested() for value in scope.definitions()):
        counts[value.name] += 1
        if counts[value.name] > 1 and value.scope.owner is not None:
            found.append(value)
    return found


def _rename(values: Sequence[Value], edit: Edit) -> None:
    for value in values:
        edit.rename(value)


def _has_quantizers_of_float32_only(model: Model) -> bool:
    """Casts between a product and its quantizers would hide from a runtime that it is quantized."""
    makers = (
        maker
        for node in filter(is_product, model.main.nested_nodes())
        for value in node.inputs
        for maker in value.inputs
    )
    return any(maker.is_op("DequantizeLinear") and maker.opset < _QUANTIZERS_TAKE_HALVES for maker in makers)


def _may_raise_the_opset(candidate: Candidate) -> bool:
    if candidate.options.opset:
        return False
    runtimes = map(candidate.runtimes.of, candidate.options.runtime_targets)
    is_taken = all(each.newest_opset("", _QUANTIZERS_TAKE_HALVES) == _QUANTIZERS_TAKE_HALVES for each in runtimes)
    return is_taken and not candidate.outcome.context.opset_obstacle(_QUANTIZERS_TAKE_HALVES)
