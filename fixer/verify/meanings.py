"""What a broken node means, stated apart from any rewrite of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from ..files.protos import copied
from ..graph import attributes, dtypes, facts, schemas
from ..graph.dtypes import Array
from ..graph.region import Region, reads
from ..graph.schemas import Schema
from ..inference.operators import Trait, has_trait
from ..running.executor import Executor

Operands = Mapping[str, Any]
_INDEX_TYPES = {dtypes.INT32, dtypes.INT64}
_LARGEST_FLOAT = 3.4e38
_WIDEST = 2.0**62


@dataclass(frozen=True)
class Exact:
    """A result in float64 and, where all operands are whole, also in int64, which is exact until it overflows."""

    real: Array
    whole: Array | None

    def in_type(self, dtype: int, authors: Collection[int], *, divides: bool) -> tuple[Array, Array]:
        """The values that an output of this type must hold, and where nothing can be asked of it."""
        is_authors = dtype in authors or dtype in (dtypes.INT64, dtypes.DOUBLE)
        if dtype == dtypes.BOOL:
            return (self.real != 0 if is_authors else self.real), ~np.isfinite(self.real)
        if dtype in dtypes.INTEGERS:
            limits = np.iinfo(dtypes.to_numpy(dtype))
            is_open = ~((self.real >= limits.min) & (self.real <= limits.max)) & is_authors
            is_open |= np.abs(self.real) >= (_WIDEST if self.whole is not None else 2.0**53)
            if self.whole is not None:
                return self.whole, is_open
            # A fraction is cut off only where the author asked for an integer.
            return (np.trunc(self.real) if dtype in authors else self.real), is_open | np.isnan(self.real)
        wanted = self.whole.astype(np.float64) if divides and self.whole is not None else self.real
        rounded = dtypes.converted(wanted, dtype).astype(np.float64)
        is_lost = (np.isinf(rounded) & np.isfinite(wanted)) | np.isnan(wanted)
        return rounded, is_lost & (is_authors or dtype == dtypes.FLOAT)


def as_written(node: onnx.NodeProto, opset: int) -> tuple[onnx.NodeProto, int]:
    """The node at the nearest opset that has its form. If none has, its attributes get the schema's types."""
    versions = [schema for schema in schemas.history(node.op_type, node.domain) if not schema.deprecated]
    versions.sort(
        key=lambda schema: (schema is not schemas.find(node.op_type, node.domain, opset), abs(schema.since - opset))
    )
    for candidate in (node, *(_coerced(node, schema, strip=False) for schema in versions[:1])):
        if fitting := next((schema for schema in versions if _has_form(candidate, schema)), None):
            is_own = fitting is schemas.find(node.op_type, node.domain, opset)
            return (candidate, opset) if is_own else (_without_default_bounds(candidate, fitting), fitting.since)
    return (_coerced(node, versions[0], strip=True), versions[0].since) if versions else (node, opset)


def _without_default_bounds(node: onnx.NodeProto, schema: Schema) -> onnx.NodeProto:
    """Old schemas write "no bound" as the largest float32, which would cut a double or an infinity."""
    node, stated = copied(node), {attribute.name for attribute in node.attribute}
    for name, spec in schema.attributes.items():
        if name not in stated and isinstance(spec.default, float) and abs(spec.default) >= _LARGEST_FLOAT:
            node.attribute.append(attributes.encode(name, spec.default * np.inf, spec.kind))
    return node


def _has_form(node: onnx.NodeProto, schema: Schema) -> bool:
    kinds = {attribute.name: attribute.type for attribute in node.attribute}
    counts_parts = schema.op == "Split" and schema.since >= 18 and (len(node.input) > 1) == ("num_outputs" in kinds)
    return (
        all(name in schema.attributes and schema.attributes[name].kind == kind for name, kind in kinds.items())
        and kinds.keys() >= set(schema.required)
        and len(node.input) in schema.input_counts
        and len(node.output) in schema.output_counts
        and not counts_parts
    )


def _coerced(node: onnx.NodeProto, schema: Schema, *, strip: bool) -> onnx.NodeProto:
    result = copied(node)
    del result.attribute[:]
    for attribute in node.attribute:
        spec, value = schema.attributes.get(attribute.name), attributes.decode(attribute)
        if spec is None or spec.kind == attribute.type:
            result.attribute.extend([] if spec is None and strip else [attribute])
            continue
        items = np.ravel(onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value)
        if attribute.name in ("to", "dtype") and isinstance(value, str):
            items = np.ravel(dtypes.BY_NAME.get(value.lower(), 0))
        if spec.kind == AttributeProto.TENSOR:
            value = items.astype(np.float32) if items.dtype == np.float64 else items
        else:
            listed = (
                items.astype(np.int64) if spec.kind in (AttributeProto.INT, AttributeProto.INTS) else items
            ).tolist()
            value = tuple(listed) if spec.kind >= AttributeProto.FLOATS else next(iter(listed), 0)
        result.attribute.append(attributes.encode(attribute.name, value, spec.kind))
    return result


def evaluated(
    executor: Executor, like: Region, node: onnx.NodeProto, opset: int, cases: Sequence[Operands]
) -> list[Any]:
    """The valid node's outputs on each set of operands, or None where it does not run."""
    region, feeds = _alone(like, node, opset, cases)
    return executor.evaluate(region, feeds)


def exactly(executor: Executor, like: Region, node: onnx.NodeProto, opset: int, cases: Sequence[Operands]) -> list[Any]:
    """The node's outputs in float64 and in unbounded integers, for each set of operands."""
    schema = schemas.find(node.op_type, node.domain, opset)
    if schema is None or not cases:
        return [None] * len(cases)
    widening = _Widening(node, schema)

    def results(wide: type) -> list[Any]:
        with np.errstate(all="ignore"):
            region, feeds = _alone(like, widening.node, opset, [widening.operands(each, wide) for each in cases])
        runs = executor.run_region(executor.runtimes.reference, region, feeds, promote=True)
        return [runs.outputs(index) for index in range(len(cases))]

    reals = results(np.float64)
    wholes = results(np.int64) if widening.computes_in_integers(cases[0]) else [None] * len(cases)
    return [
        (real or whole) and [_exact(a, b) for a, b in zip(real or whole or (), whole or [None] * len(real))]
        for real, whole in zip(reals, wholes)
    ]


class _Widening:
    """Gives a node its data in a wide type, and its parameters in a type that its schema allows."""

    def __init__(self, node: onnx.NodeProto, schema: Schema) -> None:
        self._schema, self._has_body = schema, any(attribute.HasField("g") for attribute in node.attribute)
        self._given = {index: name for index, name in enumerate(node.input) if name}
        # One value may be both data and a parameter.
        self.node = copied(node)
        self.node.input[:] = [name and f"operand{index}" for index, name in enumerate(node.input)]

    def _is_data(self, index: int) -> bool:
        formal, first = self._schema.input(index), self._schema.input(0)
        if formal.dtypes <= _INDEX_TYPES or formal.dtypes == {dtypes.BOOL}:
            return False
        result_variables = {output.variable for output in self._schema.outputs} - {None}
        return not index or self._has_body or formal.variable == first.variable or formal.variable in result_variables

    def computes_in_integers(self, operands: Operands) -> bool:
        data = {index: operands[name] for index, name in self._given.items() if self._is_data(index)}
        is_whole = all(getattr(array, "dtype", np.dtype(float)).kind in "biu" for array in data.values())
        takes_integers = any(self._schema.input(index).dtypes & dtypes.INTEGERS for index in data)
        return is_whole and not self._has_body and (takes_integers or has_trait(self._schema.op, Trait.ROUNDS))

    def operands(self, operands: Operands, wide: type) -> Operands:
        captured = {name: operands[name] for name in reads(self.node) if name in operands}
        return captured | {f"operand{i}": self._widened(i, operands[name], wide) for i, name in self._given.items()}

    def _widened(self, index: int, array: Any, wide: type) -> Any:
        if not isinstance(array, np.ndarray) or array.dtype == object:
            return array
        if self._is_data(index):
            return array if self._has_body and array.dtype == bool else array.astype(wide)
        allowed = self._schema.input(index).dtypes
        if dtypes.of_array(array) in allowed:
            return array
        return dtypes.converted(array, dtypes.FLOAT if dtypes.FLOAT in allowed else max(allowed, default=dtypes.INT64))


def _exact(real: Any, whole: Any) -> Any:
    if not isinstance(real, np.ndarray) or real.dtype == object:
        return real
    is_whole = whole is not None and whole.dtype.kind in "biu" and whole.shape == real.shape
    return Exact(real.astype(np.float64), whole.astype(np.int64) if is_whole else None)


def _alone(like: Region, node: onnx.NodeProto, opset: int, cases: Sequence[Operands]) -> tuple[Region, list[Operands]]:
    first = cases[0] if cases else {}
    known = {name: facts.Fact(dtypes.of_array(array)) for name, array in first.items() if isinstance(array, np.ndarray)}
    region = dataclasses.replace(
        like,
        nodes=[node],
        outputs=[name for name in node.output if name],
        constants={},
        facts=dict(like.facts) | known,
        opsets=dict(like.opsets) | {node.domain: opset},
    )
    return region, list(cases)
