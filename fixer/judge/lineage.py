"""What lies upstream of each value: the roundings that it has been through, and what kind of number it is."""

from __future__ import annotations

import dataclasses
import functools
from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass

import onnx

from ..graph import dtypes
from ..graph.facts import FED, RANDOM, Fact
from ..graph.region import Region, integer_attribute, reads
from ..inference.operators import Trait, has_trait
from ..running.candidate import Candidate

_PROBABILITIES = ("Sigmoid", "Softmax", "QLinearSigmoid", "QLinearSoftmax")
_CONVERTS = ("Identity", "Cast", "QuantizeLinear", "DequantizeLinear")
_PICKS = (
    "Gather",
    "GatherElements",
    "GatherND",
    "Split",
    "TopK",
    "ReduceMax",
    "ReduceMean",
    "Resize",
    "MaxPool",
    "Clip",
)
_KEEPS_AXES = ("Resize", "Pad", "Slice", "Split", "Concat", "BatchNormalization", "MaxPool", "AveragePool", *_CONVERTS)


@dataclass(frozen=True)
class Lineage:
    computed_in: frozenset[int] = frozenset()
    """The float types of the values that depend on inputs."""
    stored_in: frozenset[int] = frozenset()
    bits: int = 0
    """The fewest that a quantized weight or value has."""
    is_requantized: bool = False
    """Values are rounded to steps as it runs, so another kernel may land a step away."""
    is_approximate: bool = False
    is_probability: bool = False
    is_level: bool = False
    """An integer that counts steps of a quantizer, and is no label."""
    is_random: bool = False
    """Set only for the outputs of a reference."""
    class_axis: int | None = None
    parts: tuple[tuple[int, Lineage], ...] = ()
    """Where a Concat has joined it: the size and the lineage of each part."""
    parts_axis: int = 0

    def __or__(self, other: Lineage) -> Lineage:
        """With the roundings of both."""
        if self is other or other is _NONE:
            return self
        return dataclasses.replace(
            self,
            computed_in=self.computed_in | other.computed_in,
            stored_in=self.stored_in | other.stored_in,
            bits=min(filter(None, (self.bits, other.bits)), default=0),
            is_requantized=self.is_requantized or other.is_requantized,
            is_approximate=self.is_approximate or other.is_approximate,
        )

    def joined(self, other: Lineage) -> Lineage:
        """For the same value in two models. What one tells of its kind holds for both."""
        first, second = (self, other) if self.parts or not other.parts else (other, self)
        is_parted_alike = [size for size, _ in first.parts] == [size for size, _ in second.parts]
        seconds = [part for _, part in second.parts] if is_parted_alike else [second.roundings] * len(first.parts)
        return dataclasses.replace(
            first | second,
            is_probability=self.is_probability or other.is_probability,
            is_level=self.is_level or other.is_level,
            class_axis=other.class_axis if self.class_axis is None else self.class_axis,
            parts=tuple((size, part.joined(twin)) for (size, part), twin in zip(first.parts, seconds)),
        )

    @property
    def roundings(self) -> Lineage:
        return _NONE | self


_NONE = Lineage()
Lineages = Mapping[str, Lineage]


def of_result(candidate: Candidate) -> Lineages:
    """By name. A value keeps what it had before its nodes were lowered."""
    known = candidate.executor.memory(candidate.result)
    if Lineage not in known:
        earlier = of_repaired(candidate)
        if candidate.result is candidate.repaired:
            return earlier
        for part in candidate.parts or ():
            earlier = {
                **earlier,
                **{name: own.joined(earlier.get(name, _NONE)) for name, own in of_result(part).items()},
            }
        known[Lineage] = of_region(candidate.region, earlier, candidate.outcome.approximated)
    found: Lineages = known[Lineage]
    return found


def of_repaired(candidate: Candidate) -> Lineages:
    known = candidate.executor.memory(candidate.repaired)
    if Lineage not in known:
        # A repair may have replaced a quantized operator too. The original may be broken, so only its roundings count.
        is_rewritten = candidate.repaired is not candidate.original and not candidate.outcome.is_requantized
        earlier = dict[str, Lineage]()
        if is_rewritten:
            original = candidate.region_of(candidate.original)
            _Walk(original, {}, (), tells_kinds=False).through(original.nodes, earlier)
        known[Lineage] = of_region(candidate.repaired_region, earlier, candidate.outcome.approximated)
    found: Lineages = known[Lineage]
    return found


def of_region(region: Region, earlier: Lineages | None = None, approximated: Collection[str] = ()) -> Lineages:
    walk = _Walk(region, earlier or {}, approximated)
    found = {name: walk.of_source(name) for name in (*region.inputs, *region.constants)}
    walk.through(region.nodes, found)
    return found


class _Walk:
    def __init__(
        self, region: Region, earlier: Lineages, approximated: Collection[str], *, tells_kinds: bool = True
    ) -> None:
        self._tells_kinds = tells_kinds
        self._region, self._earlier, self._approximated = region, earlier, approximated
        self._functions = {(each.domain, each.name, each.overload): each for each in region.functions}

    def of_source(self, name: str) -> Lineage:
        return _in_type(self._region.fact(name)).joined(self._earlier.get(name, _NONE))

    def through(self, nodes: Sequence[onnx.NodeProto], found: MutableMapping[str, Lineage]) -> None:
        for node in nodes:
            for name, lineage in zip(node.output, self._of_outputs(node, found)):
                if name in self._approximated:
                    lineage = dataclasses.replace(lineage, is_approximate=True)
                found[name] = lineage.joined(self._earlier[name]) if name in self._earlier else lineage

    def _of_outputs(self, node: onnx.NodeProto, found: MutableMapping[str, Lineage]) -> Sequence[Lineage]:
        if node.op_type in ("Shape", "Size"):
            return [_NONE]
        operands = [found.get(name, _NONE) for name in node.input]
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            inner = dict(zip(function.input, operands))
            self.through(function.node, inner)
            return [inner.get(name, _NONE) | self._own(node, out) for name, out in zip(function.output, node.output)]
        if bodies := [attribute.g for attribute in node.attribute if attribute.HasField("g")]:
            return self._of_bodies(node, bodies, found)
        before = _merged(operands)
        if not self._tells_kinds:
            return [before | self._own(node, name) for name in node.output]
        return [self._of_kind(node, name, operands, before | self._own(node, name)) for name in node.output]

    def _of_bodies(
        self, node: onnx.NodeProto, bodies: Sequence[onnx.GraphProto], found: MutableMapping[str, Lineage]
    ) -> Sequence[Lineage]:
        before, results = _merged(found.get(name, _NONE) for name in reads(node)), []
        for body in bodies:
            inner = ChainMap(dict.fromkeys((info.name for info in body.input), before), found)
            self.through(body.node, inner)
            results.append([inner.get(info.name, _NONE) for info in body.output])
        if node.op_type != "If":
            whole = _merged([before, *(each for outputs in results for each in outputs)])
            return [whole | self._own(node, name) for name in node.output]
        return [
            dataclasses.replace(
                _merged([*ways, self._own(node, name)]),
                is_probability=all(way.is_probability for way in ways),
                class_axis=ways[0].class_axis,
            )
            for name, *ways in zip(node.output, *results)
        ]

    def _own(self, node: onnx.NodeProto, output: str) -> Lineage:
        """What the node itself adds."""
        op, fact = node.op_type, self._region.fact(output)
        own = _in_type(fact if fact.dtype or op != "Cast" else Fact(integer_attribute(node, "to", 0), marks=FED))
        if has_trait(op, Trait.PACKS_WEIGHTS):
            return own | Lineage(bits=8 if integer_attribute(node, "bits", 4) == 8 else 4)
        if not has_trait(op, Trait.QUANTIZES | Trait.READS_QUANTIZED):
            return own
        names = [dtypes.name(self._region.fact(name).dtype) for name in (*node.input, *node.output)]
        bits = 4 if any(name.endswith(("int4", "int2", "e2m1")) for name in names) else 8
        is_constant = bool(fact.dtype) and not fact.marks & (FED | RANDOM)
        return own | Lineage(bits=bits, is_requantized=has_trait(op, Trait.QUANTIZES) and not is_constant)

    def _of_kind(self, node: onnx.NodeProto, output: str, operands: Sequence[Lineage], rounded: Lineage) -> Lineage:
        op, fact = node.op_type, self._region.fact(output)
        data = operands if op in ("Concat", "Mul") else operands[:1]
        passes = has_trait(op, Trait.MOVES_ELEMENTS) or op in (*_CONVERTS, *_PICKS)
        passes &= output == node.output[0] or op == "Split"
        is_probability = op in _PROBABILITIES or ((passes or op == "Mul") and all(each.is_probability for each in data))
        is_level = has_trait(op, Trait.QUANTIZES | Trait.READS_QUANTIZED) or (passes and all(e.is_level for e in data))
        parts_axis, parts = self._parts(node, output, operands)
        return dataclasses.replace(
            rounded,
            is_probability=is_probability,
            is_level=is_level and fact.dtype not in dtypes.FLOATS,
            class_axis=self._class_axis(node, fact, operands) if fact.rank else None,
            parts=parts,
            parts_axis=parts_axis,
        )

    def _parts(
        self, node: onnx.NodeProto, output: str, operands: Sequence[Lineage]
    ) -> tuple[int, tuple[tuple[int, Lineage], ...]]:
        rank = self._region.fact(output).rank
        if node.op_type == "Concat" and rank:
            axis = integer_attribute(node, "axis", 0) % rank
            if (shared := _shared_parts(operands)) and operands[0].parts_axis != axis:
                return operands[0].parts_axis, shared
            shapes = [self._region.fact(name).shape for name in node.input]
            sizes = [shape[axis] for shape in shapes if shape and len(shape) == rank and isinstance(shape[axis], int)]
            return axis, tuple(zip(sizes, operands)) if len(sizes) == len(operands) else ()
        if not operands or not operands[0].parts or not rank:
            return 0, ()
        first = operands[0]
        if node.op_type == "Transpose":
            return _order(node, rank).index(first.parts_axis), first.parts
        before, after = (self._region.fact(name).shape or () for name in (node.input[0], output))
        leading = slice(first.parts_axis + 1)
        keeps_the_axis = node.op_type == "Reshape" and bool(before) and before[leading] == after[leading]
        if node.op_type not in _CONVERTS and not keeps_the_axis:
            return 0, ()
        own = self._own(node, output)
        return first.parts_axis, tuple((size, part | own) for size, part in first.parts)

    def _class_axis(self, node: onnx.NodeProto, fact: Fact, operands: Sequence[Lineage]) -> int | None:
        op, shape = node.op_type, fact.shape or ()
        if op.endswith(("Softmax", "Hardmax")):
            return integer_attribute(node, "axis", -1 if self._region.opsets.get("", 13) >= 13 else 1) % len(shape)
        if "Conv" in op:
            return 1
        if "MatMul" in op or "Gemm" in op:
            return len(shape) - 1
        for name, operand in zip(node.input, operands):
            axis, before = operand.class_axis, self._region.fact(name).shape or ()
            if axis is None or axis >= len(before):
                continue
            if op == "Transpose":
                return _order(node, len(shape)).index(axis)
            if len(before) == len(shape) and (has_trait(op, Trait.ELEMENTWISE) or op in _KEEPS_AXES or "QLinear" in op):
                return axis
            if has_trait(op, Trait.MOVES_ELEMENTS) and shape.count(before[axis]) == 1:
                return shape.index(before[axis])
        return None


def _shared_parts(operands: Sequence[Lineage]) -> tuple[tuple[int, Lineage], ...]:
    """Where all are parted alike, as the levels of a detector are into boxes and scores."""
    if len({(each.parts_axis, *(size for size, _ in each.parts)) for each in operands}) != 1:
        return ()
    shared = []
    for column in zip(*(each.parts for each in operands)):
        parts = [part for _, part in column]
        is_probability = all(part.is_probability for part in parts)
        shared.append((column[0][0], dataclasses.replace(_merged(parts).roundings, is_probability=is_probability)))
    return tuple(shared)


def _order(transpose: onnx.NodeProto, rank: int) -> list[int]:
    stated = (list(attribute.ints) for attribute in transpose.attribute if attribute.name == "perm")
    return [axis % rank for axis in next(stated, range(rank)[::-1])]


def _merged(lineages: Iterable[Lineage]) -> Lineage:
    return functools.reduce(Lineage.__or__, lineages, _NONE)


def _in_type(fact: Fact) -> Lineage:
    return _of_type((fact.element or fact).dtype, bool(fact.marks & (FED | RANDOM)))


@functools.cache
def _of_type(dtype: int, is_computed: bool) -> Lineage:
    if dtype not in dtypes.FLOATS:
        return _NONE
    return Lineage(computed_in=frozenset([dtype])) if is_computed else Lineage(stored_in=frozenset([dtype]))
