"""Tells which inputs of a region take only some values, such as indices and scales."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx

from ...graph import dtypes, schemas
from ...graph.facts import Fact
from ...graph.region import Region
from ...inference.contracts import OPERANDS
from ...inference.operators import Trait, has_trait
from ...sizes import algebra, samples
from ...sizes.algebra import Dim

_LOOKUPS = ("Gather", "GatherElements", "ScatterElements", "Scatter", "GatherBlockQuantized")
_EMBEDDING_TABLES = {0: 2, 1: 4, 8: 3}
_COUNTED = (
    "input_ids",
    "segment_ids",
    "position_ids",
    "target",
    "labels",
    "batch_indices",
    "write_indices",
    "position",
)


@dataclass(frozen=True)
class Role:
    kind: Literal[
        "index", "distinct index", "last index", "offset", "count", "positive", "scales", "flag", "divisor", "cast"
    ]
    bounds: tuple[Dim, ...] = ()
    is_signed: bool = True
    operand: str = ""
    """The name of a parameter, whose `bounds` are then the sizes of the data."""

    def bound(self, sizes: samples.Sizes) -> int:
        """For an index, the rows of its smallest table."""
        return max(1, min((algebra.evaluate(dim, sizes) or 1 for dim in self.bounds), default=2))

    def draw(self, random: np.random.Generator, shape: tuple[int, ...], sizes: samples.Sizes, *, negative: bool) -> Any:
        """None where the role only narrows the usual values."""
        bound = self.bound(sizes)
        if self.kind == "index":
            return random.integers(-bound * (negative and self.is_signed), bound, shape)
        if self.kind == "distinct index":
            # Writing twice to one element has no defined result, so indices repeat as late as they can.
            indices = np.resize(random.permutation(bound), math.prod(shape)).reshape(shape)
            return indices - bound * (negative and self.is_signed and bool(self.bounds))
        if self.kind == "last index":
            first, end = (algebra.evaluate(dim, sizes) or 1 for dim in self.bounds[:2])
            return random.integers(min(first, end) - 1, end, shape)
        if self.kind == "offset":
            return random.integers(-2, 3, shape)
        if self.kind == "scales":
            return np.where(np.arange(math.prod(shape)).reshape(shape) < 2, 1, random.choice([0.5, 0.7, 1.5, 2], shape))
        if self.kind == "positive":
            return random.uniform(0.2, 0.9, shape)
        return {"count": random.integers(1, 3, shape), "flag": random.integers(0, 2, shape)}.get(self.kind)


def roles_of(regions: Sequence[Region]) -> dict[str, Role]:
    roles: dict[str, Role] = {}
    for region in regions:
        for node in reversed(region.nodes):
            for index, name in enumerate(node.input):
                passed = (
                    roles.get(node.output[0]) if has_trait(node.op_type, Trait.MOVES_ELEMENTS) and node.output else None
                )
                role = (passed if index == 0 or node.op_type == "Concat" else None) or role_at(node, index, region)
                if name and role is not None and (name not in roles or region is regions[0]):
                    known = roles.get(name)
                    roles[name] = _both(known, role) if known else role
    return roles


def _both(known: Role, other: Role) -> Role:
    """An index must fit each of its tables."""
    if known.kind != other.kind or known == other:
        return known
    return Role(known.kind, known.bounds + other.bounds, known.is_signed and other.is_signed)


def role_at(node: onnx.NodeProto, index: int, region: Region) -> Role | None:
    op, fact = node.op_type, region.fact(node.input[index])
    if index == 1 and op in (*_LOOKUPS, "ArrayFeatureExtractor", "GatherND", "ScatterND"):
        return _index_role(node, region)
    if op == "EmbedLayerNormalization" and index in _EMBEDDING_TABLES:
        return Role("index", (region.fact(node.input[_EMBEDDING_TABLES[index]]).shape or ())[:1], is_signed=False)
    if (op, index) == ("GroupQueryAttention", 5) and (query := region.fact(node.input[0]).shape):
        past = region.fact(node.input[3]).shape if node.input[3] else None
        return Role("last index", (query[1], algebra.add(query[1], past[2] if past else 0)))
    if index == 1 and op in ("Div", "Mod"):
        return Role("divisor")
    if index == 0 and op in ("Cast", "CastLike", "OneHot") and fact.dtype in dtypes.FLOATS:
        return Role("cast") if op == "OneHot" or region.fact(node.output[0]).dtype not in dtypes.FLOATS else None
    schema = schemas.find(op, node.domain, region.opsets.get(node.domain, 0))
    if schema is None or not schema.inputs:
        return _role_without_schema(op, index, fact)
    role, formal = _role_by_name(op, schema.input(index).name, fact), schema.input(index).name
    if role is None or role.kind not in ("count", "offset"):
        return role
    return Role(role.kind, region.fact(node.input[0]).shape or (), operand=formal)


def _index_role(node: onnx.NodeProto, region: Region) -> Role:
    op, shape = node.op_type, region.fact(node.input[0]).shape or ()
    attrs = {attribute.name: attribute.i for attribute in node.attribute}
    if op in ("GatherND", "ScatterND"):
        bounds = shape[attrs.get("batch_dims", 0) :][: _depth(region.fact(node.input[1]).shape)]
    else:
        axis = -1 if op == "ArrayFeatureExtractor" else attrs.get("axis", attrs.get("gather_axis", 0))
        bounds = shape[axis:][:1]
    joins = any(attribute.name == "reduction" and attribute.s != b"none" for attribute in node.attribute)
    may_repeat = joins or op in ("Gather", "GatherElements", "GatherND")
    is_signed, operand = op != "ArrayFeatureExtractor", "tuples" if op.endswith("ND") else ""
    return Role("index" if may_repeat else "distinct index", tuple(bounds), is_signed, operand)


def _role_without_schema(op: str, index: int, fact: Fact) -> Role | None:
    is_quantized = has_trait(op, Trait.QUANTIZES | Trait.READS_QUANTIZED)
    if is_quantized and index and fact.dtype in dtypes.FLOATS and fact.size == 1:
        return Role("positive")
    return Role("flag") if fact.dtype in (dtypes.INT32, dtypes.INT64) else None


def _role_by_name(op: str, formal: str, fact: Fact) -> Role | None:
    if (op, formal) == ("Trilu", "k"):
        return Role("offset")
    if formal == "scales":
        return Role("scales")
    if formal.endswith(("_scale", "var", "ratio", "threshold")):
        return Role("positive")
    if formal in _COUNTED:
        return Role("flag")
    is_parameter = formal in OPERANDS.get(op, ()) and not formal.endswith(("zero_point", "value")) and op != "Clip"
    return Role("count") if is_parameter and (fact.dtype in dtypes.INTEGERS or op in ("Range", "OneHot")) else None


def _depth(shape: Sequence[Dim] | None) -> int | None:
    return shape[-1] if shape and isinstance(shape[-1], int) else None
