"""The checks that need no run."""

from __future__ import annotations

import re

import onnx

from ..files.protos import bodies, point_outside, tensors
from ..graph import schemas
from ..graph.view import Node
from ..text import one_line
from .bench import Bench, Version

_OWN_DOMAIN = "runtime.defined"


def verify(bench: Bench) -> None:
    log, outcome = bench.log, bench.outcome
    # These remain only where the rules for them were turned off.
    advice = "turn the rule for it back on, or correct the model"
    for node in outcome.faulty:
        if node.fault:
            log.refuse("broken-node", f"node {node.label!r} is still broken: {node.fault.message}", advice, node)
    for _, port, _ in () if log.failures else outcome.context.claims.corrections():
        message = f"the declaration of {port.value.name!r} is false: it is {port.value.fact}"
        log.refuse("stale-annotation", message, advice, port.value.producer)
    if not log.failures:
        log.checks.append("our own inference")
    if error := checker_error(bench, bench.result):
        advice = "no rule mends this; correct it where the model was exported"
        log.refuse(
            "onnx-check",
            f"the ONNX check fails: {error}",
            advice,
            _blamed(bench, error),
            summary="the ONNX check fails",
        )
    else:
        log.checks.append("the full ONNX check")


def _blamed(bench: Bench, error: str) -> Node | None:
    names = re.findall(r"node name: (.+?)\)|Name: (.+?) OpType|name: '(.+?)'", error)
    for name in reversed([name for found in names for name in found if name]):
        if node := bench.node_named(name):
            return node
    operators = re.findall(r"op_type:(\w+)|OpType: (\w+)", error)
    op = "".join(operators[-1]) if operators else ""
    quoted = set(re.findall(r"""['"(]([^'"()]+)['")]""", error))
    nodes = list(bench.outcome.model.nodes())
    by_value = (node for node in nodes if any(value.name in quoted for value in (*node.inputs, *node.outputs)))
    return next((node for node in nodes if node.op == op), None) or next(by_value, None)


def checker_error(bench: Bench, version: Version) -> str | None:
    """The full ONNX check, on a copy whose large weights are stood in for. Loading has checked their sizes."""
    if "checker" not in version.answers:
        stored = bench.stored
        model = stored.skeleton(version.proto)
        for tensor in tensors(model) if stored.data_files or stored.parking else ():
            if stored.is_elsewhere(tensor):
                # The checker takes "#" for data that is held in memory.
                point_outside(tensor, location="#")
        if any(not domain and not schemas.history(op, "") for domain, op, _ in +bench.outcome.model.calls):
            _set_apart_runtime_operators(model)
        version.answers["checker"] = _checked(model)
    error: str | None = version.answers["checker"]
    return error


def _set_apart_runtime_operators(model: onnx.ModelProto) -> None:
    """The checker does not know what a runtime defines in the default domain, and lets other domains pass."""
    local = {function.name for function in model.functions}
    for body in bodies(model):
        for node in body.node:
            if not node.domain and node.op_type not in local and not schemas.history(node.op_type, ""):
                node.domain = _OWN_DOMAIN
    for imports in (model.opset_import, *(function.opset_import for function in model.functions)):
        imports.add(domain=_OWN_DOMAIN, version=1)


def _checked(model: onnx.ModelProto) -> str | None:
    try:
        onnx.checker.check_model(model.SerializeToString(), full_check=True)
    except (
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
        ValueError,
        LookupError,
        RuntimeError,
    ) as error:
        return one_line(error)
    return None
