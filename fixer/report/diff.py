"""The changed nodes and declarations, in ONNX's text form."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Iterator

import onnx

from ..graph import attributes, dtypes, facts
from ..graph.snapshots import Snapshot
from ..results import Finding, Record
from ..text import one_line
from .entry import place_of
from .text import Line

_SHOWN_ELEMENTS = 16


def _name(name: str) -> str:
    return name if (name.isidentifier() and name.isascii()) or not name else json.dumps(name, ensure_ascii=False)


def _literal(value: object) -> str:
    if isinstance(value, onnx.TensorProto):
        head = f"{dtypes.name(value.data_type)}{list(value.dims) or ''}"
        inside = value.data_location != onnx.TensorProto.EXTERNAL and math.prod(value.dims) <= _SHOWN_ELEMENTS
        try:
            items = onnx.numpy_helper.to_array(value).ravel().tolist() if inside else None
        except (ValueError, TypeError, KeyError):
            items = None
        return f"{head} {{{'...' if items is None else ', '.join(map(_literal, items))}}}"
    if isinstance(value, tuple):
        return f"[{', '.join(map(_literal, value[:_SHOWN_ELEMENTS]))}{', ...' * (len(value) > _SHOWN_ELEMENTS)}]"
    if isinstance(value, attributes.Reference):
        return f"@{value.name}"
    if isinstance(value, int | float):
        return repr(int(value) if isinstance(value, bool) else value)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else one_line(value, 60)


def node_text(node: Snapshot) -> str:
    proto = node.proto
    attrs = ", ".join(f"{a.name} = {_literal(attributes.decode(a))}" for a in proto.attribute if not a.HasField("g"))
    label = f"[{_name(proto.name)}] " if proto.name else ""
    operator = ".".join(filter(None, (proto.domain, proto.op_type))) + (f" <{attrs}>" if attrs else "")
    return f"{label}{', '.join(map(_name, proto.output))} = {operator} ({', '.join(map(_name, proto.input))})"


def changed_lines(finding: Finding) -> tuple[list[str], list[str]]:
    """What the repair took out and what it put in."""
    if finding._shown is not None:
        return list(finding._shown.before), list(finding._shown.after)
    change = finding._change
    if change is None:
        return [], []
    sides: list[list[str]] = []
    for side, nodes in enumerate((change.before, change.after)):
        texts = [f"{facts.declared_text(types[side])} {_name(name)}" for name, *types in change.declarations]
        texts += [f"{_literal(tensors[side])} {_name(name)}" for name, *tensors in change.constants]
        sides.append(texts + [node_text(node) for node in nodes])
    common = functools.reduce(set.intersection, map(set, sides))
    before, after = ([text for text in side if text not in common] for side in sides)
    return before, after


def lines(result: Record) -> Iterator[Line]:
    if result.repairs:
        yield from ([(f"--- {result.source}", "bold")], [(f"+++ {result.destination or result.source}", "bold")])
    for finding in result.repairs:
        before, after = changed_lines(finding)
        yield [(f"@@ {finding.rule} at {place_of(finding)} @@", "cyan")]
        yield from ([(f"- {text}", "red")] for text in before)
        yield from ([(f"+ {text}", "green")] for text in after)
        if not before and not after:
            yield [(f"# {finding.message}: {finding.action}", "dim")]
