"""The checks that need no run."""

from __future__ import annotations

import re
import weakref
from collections.abc import Iterator

import onnx

from ..files.protos import bodies, point_outside, tensors
from ..graph import schemas
from ..graph.view import Node
from ..judge.claims import IS_VALID
from ..judge.evidence import Evidence, Seen, place_of
from ..running.candidate import Candidate
from ..running.executor import Version
from ..text import one_line

_OWN_DOMAIN = "runtime.defined"
_checker_errors: weakref.WeakKeyDictionary[Version, str | None] = weakref.WeakKeyDictionary()


def verify(candidate: Candidate) -> list[Evidence]:
    faults = list(_own_faults(candidate))
    found = faults or [Evidence(IS_VALID, Seen.RECORDED, "our own inference")]
    if error := checker_error(candidate.result):
        advice, place = (
            "no rule mends this; correct it where the model was exported",
            place_of(_blamed(candidate, error)),
        )
        message = f"the ONNX check fails: {error}"
        return [*found, Evidence(IS_VALID, Seen.FAULT, message, "onnx-check", advice, place, "the ONNX check fails")]
    return [*found, Evidence(IS_VALID, Seen.RECORDED if faults else Seen.HOLDS, "the full ONNX check")]


def _own_faults(candidate: Candidate) -> Iterator[Evidence]:
    """These remain only where the rules for them were turned off."""
    outcome, advice = candidate.outcome, "turn the rule for it back on, or correct the model"
    broken = [(node, node.fault) for node in outcome.faulty if node.fault]
    for node, fault in broken:
        message = f"node {node.label!r} is still broken: {fault.message}"
        yield Evidence(IS_VALID, Seen.FAULT, message, "broken-node", advice, node.place)
    for _, port, _ in () if broken else outcome.context.claims.corrections():
        message = f"the declaration of {port.value.name!r} is false: it is {port.value.fact}"
        yield Evidence(IS_VALID, Seen.FAULT, message, "stale-annotation", advice, place_of(port.value.producer))


def _blamed(candidate: Candidate, error: str) -> Node | None:
    """The node that the checker's own message names."""
    names = re.findall(r"node name: (.+?)\)|Name: (.+?) OpType|name: '(.+?)'", error)
    for name in reversed([name for found in names for name in found if name]):
        if node := candidate.node_named(name):
            return node
    operators = re.findall(r"op_type:(\w+)|OpType: (\w+)", error)
    op = "".join(operators[-1]) if operators else ""
    quoted = set(re.findall(r"""['"(]([^'"()]+)['")]""", error))
    nodes = list(candidate.model.nodes())
    by_value = (node for node in nodes if any(value.name in quoted for value in (*node.inputs, *node.outputs)))
    return next((node for node in nodes if node.op == op), None) or next(by_value, None)


def checker_error(version: Version) -> str | None:
    """The full ONNX check, on a copy whose large weights are stood in for. Loading has checked their sizes."""
    if version not in _checker_errors:
        stored = version.stored
        model = stored.skeleton(version.proto)
        for tensor in tensors(model) if stored.data_files or stored.parking else ():
            if stored.is_elsewhere(tensor):
                # The checker takes "#" for data that is held in memory.
                point_outside(tensor, location="#")
        _set_apart_runtime_operators(model)
        _checker_errors[version] = _checked(model)
    return _checker_errors[version]


def _set_apart_runtime_operators(model: onnx.ModelProto) -> None:
    """The checker does not know what a runtime defines in the default domain, and lets other domains pass."""
    local = {function.name for function in model.functions}
    nodes = (node for body in bodies(model) for node in body.node if not node.domain)
    foreign = [node for node in nodes if not schemas.history(node.op_type, "") and node.op_type not in local]
    for node in foreign:
        node.domain = _OWN_DOMAIN
    for imports in (model.opset_import, *(function.opset_import for function in model.functions)) if foreign else ():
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
