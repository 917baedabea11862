"""The operator schemas of `onnx.defs`, read once into plain Python objects."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, SupportsInt, cast

import onnx

from . import attributes, dtypes

ML = "ai.onnx.ml"
MICROSOFT = "com.microsoft"
STANDARD_DOMAINS = ("", ML, "ai.onnx.preview.training", "ai.onnx.preview")
_Option = onnx.defs.OpSchema.FormalParameterOption


@dataclass(frozen=True, eq=False)
class Formal:
    """An input or output. Formals with the same `variable` must have one type, unless it is None."""

    name: str
    variable: str | None
    types: frozenset[str]
    dtypes: frozenset[int]
    optional: bool
    variadic: bool


@dataclass(frozen=True)
class AttributeSpec:
    kind: int
    required: bool
    default: Any


class Schema:
    def __init__(self, raw: onnx.defs.OpSchema) -> None:
        self.raw = raw
        self.op: str = raw.name
        self.since: int = raw.since_version
        self.deprecated: bool = raw.deprecated
        self.input_counts = range(raw.min_input, raw.max_input + 1)
        self.output_counts = range(raw.min_output, raw.max_output + 1)
        self.inputs = [_formal(parameter) for parameter in raw.inputs]
        self.outputs = [_formal(parameter) for parameter in raw.outputs]
        self.input_index = {formal.name: index for index, formal in enumerate(self.inputs)}
        self.attributes = {
            name: AttributeSpec(int(cast(SupportsInt, spec.type)), spec.required, attributes.decode(spec.default_value))
            for name, spec in raw.attributes.items()
        }
        self.required = [name for name, spec in self.attributes.items() if spec.required]

    def input(self, index: int) -> Formal:
        return self.inputs[min(index, len(self.inputs) - 1)]

    def output(self, index: int) -> Formal:
        return self.outputs[min(index, len(self.outputs) - 1)]


def _formal(parameter: Any) -> Formal:
    types = frozenset(text.replace(" ", "") for text in parameter.types)
    shared = parameter.is_homogeneous and "(" not in parameter.type_str
    return Formal(
        parameter.name,
        parameter.type_str if shared else None,
        types,
        frozenset(number for name, number in dtypes.BY_NAME.items() if f"tensor({name})" in types),
        parameter.option == _Option.Optional,
        parameter.option == _Option.Variadic,
    )


@functools.lru_cache(maxsize=1 << 12)
def find(op: str, domain: str, opset: int) -> Schema | None:
    """The schema in force at `opset`."""
    if not 0 < opset < 1 << 31 or not onnx.defs.has(op, opset, domain):
        return None
    return _exact(op, domain, onnx.defs.get_schema(op, opset, domain).since_version)


@functools.cache
def _exact(op: str, domain: str, since: int) -> Schema:
    return Schema(onnx.defs.get_schema(op, since, domain))


@functools.lru_cache(maxsize=1 << 10)
def history(op: str, domain: str) -> list[Schema]:
    """Every version of the operator, oldest first."""
    versions: list[Schema] = []
    opset = newest_opset(domain)
    while schema := find(op, domain, opset):
        versions.insert(0, schema)
        opset = schema.since - 1
    return versions


@functools.cache
def newest_opset(domain: str) -> int:
    return int(onnx.defs.C.schema_version_map().get(domain, (0, 0))[1])


@functools.cache
def differ(one: Schema, other: Schema) -> bool:
    """Whether two versions of an operator differ in more than the types that they take."""

    def definition(schema: Schema) -> object:
        return schema.raw.doc, schema.attributes, list(schema.input_index), len(schema.outputs)

    return one is not other and (not one.raw.doc or definition(one) != definition(other))
