"""Reads a model without mending or running it: its facts for `infer`, and its description for `--info`."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping

import onnx

from ..errors import FixerError, ReadError
from ..files import stored as storage
from ..files import weights
from ..files.protos import bodies
from ..files.stored import StoredModel
from ..graph import dtypes, facts
from ..graph.build import build
from ..graph.view import Model, Value
from ..judge.inputs.ports import ports_of
from ..options import Options
from ..report.info import ModelInfo, PortInfo
from ..rewriter import registry
from ..rewriter.mend import Outcome, Rewriter
from ..rewriter.rule import BaseRule, ModelRule, Rule
from ..running.candidate import fed_values
from ..runtimes.installed import Runtimes
from ..runtimes.targets import SPEC
from ..sizes import algebra
from ..sizes.algebra import Dim, Expr
from .driver import bounded_work

_OPTIONS = Options((SPEC,), verify="static")
_DEFAULT_DOMAIN = "ai.onnx"


def inferred(model: Model, runtimes: Runtimes, *, trust_defaults: bool) -> Outcome:
    """A broken node that `fix` can repair is read as repaired."""
    rules = list(filter(_only_makes_readable, registry.chosen(_OPTIONS)))
    return Rewriter(model, _OPTIONS, runtimes, trust_defaults=trust_defaults).mend(rules)


def _only_makes_readable(rule: BaseRule) -> bool:
    if isinstance(rule, Rule):
        return bool(rule.faults) and None not in rule.faults
    return isinstance(rule, ModelRule) and rule.stage == "structure"


def notes_on(outcome: Outcome) -> list[str]:
    """The faults and the unknown operators, behind which less is known."""
    notes = [f"{node.op} {node.label!r}: {node.fault.message}" for node in outcome.faulty if node.fault]
    notes += [f"{f.operator} {f.node!r}: {f.message}; read as repaired" for f in outcome.repairs if f.operator]
    opaque = (node for node in outcome.model.nodes() if node.is_opaque)
    return notes + [f"{node.op} {node.label!r} is unknown, so its outputs are as declared" for node in opaque]


def public_size(dim: Dim) -> int | str | None:
    """None where only a run tells."""
    if isinstance(dim, int):
        return dim
    return str(dim) if algebra.on_inputs(dim) else None


def info(path: str) -> ModelInfo:
    """Of any file that parses. What cannot be inferred is given as it is declared."""
    try:
        stored, notes = storage.load(path), []
    except ReadError as error:
        stored, notes = storage.load_without_weights(path), [str(error)]
    declared = _declared(stored)
    try:
        with bounded_work(), Runtimes() as runtimes:
            # Inference would start a runtime to ask about the operators that it adds to the spec.
            runtimes.baseline.is_installed = runtimes.reference.is_installed = False
            outcome = inferred(build(stored.proto, stored.filled), runtimes, trust_defaults=True)
            ranges = dict(_index_ranges(outcome))
    except FixerError as error:
        return dataclasses.replace(declared, notes=(*notes, f"the shapes could not be inferred: {error}"))
    main = outcome.model.main
    values = {port.value.name: port.value for port in (*main.outputs, *main.inputs)}
    equal = {
        c.left: c.right
        for c in outcome.solution.conditions
        if c.relation == "==" and c.certain and algebra.is_input_symbol(c.left)
    }
    inputs = (dataclasses.replace(port, range=ranges.get(port.name)) for port in declared.inputs)
    return dataclasses.replace(
        declared,
        inputs=tuple(_with_fact(port, values.get(port.name), {}) for port in inputs),
        outputs=tuple(_with_fact(port, values.get(port.name), equal) for port in declared.outputs),
        conditions=outcome.needs,
        notes=(*notes, *notes_on(outcome)),
    )


def _declared(stored: StoredModel) -> ModelInfo:
    model = stored.proto
    graph, everything = model.graph, list(bodies(model))
    operators = Counter(_operator(node) for body in everything for node in body.node)
    subgraphs = [body for body in everything if isinstance(body, onnx.GraphProto)][1:]
    in_functions = sum(len(function.node) for function in model.functions)
    defaults = {tensor.name for tensor in graph.initializer}
    # Before IR version 4, every weight had to be listed as an input.
    inputs = [each for each in graph.input if each.name not in defaults or model.ir_version >= 4]
    return ModelInfo(
        path=stored.label,
        bytes=len(stored.original_text) if stored.original_text else stored.size,
        external_data=tuple(stored.data_files),
        ir_version=model.ir_version,
        producer=f"{model.producer_name} {model.producer_version}".strip(),
        opsets={entry.domain or _DEFAULT_DOMAIN: entry.version for entry in model.opset_import},
        metadata={entry.key: entry.value for entry in model.metadata_props},
        inputs=tuple(_declared_port(each, has_default=each.name in defaults) for each in inputs),
        outputs=tuple(_declared_port(each, has_default=False) for each in graph.output),
        conditions=(),
        nodes=operators.total(),
        nodes_in_subgraphs=operators.total() - len(graph.node) - in_functions,
        nodes_in_functions=in_functions,
        subgraphs=len(subgraphs),
        functions=len(model.functions),
        operators=dict(sorted(operators.items(), key=lambda item: (-item[1], item[0]))),
        weights={dtypes.name(dtype): each for dtype, each in weights.by_type(model).items()},
        notes=(),
    )


def _operator(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in ("", _DEFAULT_DOMAIN) else f"{node.domain}.{node.op_type}"


def _declared_port(declaration: onnx.ValueInfoProto, *, has_default: bool) -> PortInfo:
    fact = facts.from_type(declaration.type, lambda dim: dim.dim_param or None)
    text = facts.declared_text(declaration.type)
    return PortInfo(declaration.name, fact.type_name, fact.shape, text, text, has_default)


def _with_fact(port: PortInfo, value: Value | None, equal: Mapping[Expr, Dim]) -> PortInfo:
    """`equal` is what the conditions say of some dimensions, which may give a size a shorter form."""
    if value is None or value.fact.type_name is None or value.fact.shape is None:
        return port
    shortest = (min(dim, algebra.substitute(dim, equal), key=algebra.complexity) for dim in value.fact.shape)
    shape = tuple(map(public_size, shortest))
    text = dtypes.name(value.fact.dtype) + facts.shape_text("?" if size is None else size for size in shape)
    return dataclasses.replace(port, type=value.fact.type_name, shape=shape, text=text)


def _index_ranges(outcome: Outcome) -> Iterator[tuple[str, tuple[int, int]]]:
    # Following an input through the graph takes valid nodes.
    if outcome.faulty or not all(node.outputs for node in outcome.model.nodes()):
        return
    for port in ports_of(fed_values(outcome), _OPTIONS, ()):
        rows = [rows for role, _ in port.uses.tables for rows in role.bounds]
        if port.is_integer and rows and all(isinstance(each, int) for each in rows) and (span := port.span({})):
            yield port.name, (int(span.low), int(span.high))
