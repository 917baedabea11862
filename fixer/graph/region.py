"""A part of a graph that stands by itself: the one way to make a model of some nodes."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx

from ..files.protos import copied
from ..sizes import algebra
from ..sizes.algebra import Dim
from . import facts
from .commit import commit_scope
from .facts import UNKNOWN, Fact
from .snapshots import Snapshot, Wire
from .view import Model, Scope, Value

# No region needs more of the format, and runtimes check only the stamp.
_IR_VERSIONS = range(4, 11)


def reads(node: onnx.NodeProto) -> Iterator[str]:
    """The names that a node and its bodies take from outside."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        if attribute.HasField("g"):
            body = attribute.g
            own = {item.name for item in body.input} | {item.name for item in body.initializer}
            own.update(name for inner in body.node for name in inner.output)
            used = [*(name for inner in body.node for name in reads(inner)), *(info.name for info in body.output)]
            yield from (name for name in used if name not in own)


@dataclass(frozen=True)
class Region:
    nodes: Sequence[onnx.NodeProto]
    outputs: Sequence[str]
    constants: Mapping[str, onnx.TensorProto]
    facts: Mapping[str, Fact]
    opsets: Mapping[str, int]
    ir_version: int
    functions: Sequence[onnx.FunctionProto] = ()
    producer: str = ""
    """A runtime may read a node by who exported it."""
    assumed_sizes: Mapping[Dim, Dim] = dataclasses.field(default_factory=dict)
    """How the model declares its inputs to a target. A part of it must tell the target as much."""

    @classmethod
    def of_model(cls, proto: onnx.ModelProto, main: Scope) -> Region:
        region = cls.of_proto(proto, {value.name: value.fact for value in main.definitions()})
        return dataclasses.replace(region, opsets=main.opsets, assumed_sizes=dict(main.model.assumed_sizes))

    @classmethod
    def of_proto(cls, proto: onnx.ModelProto, known: Mapping[str, Fact]) -> Region:
        graph = proto.graph
        return cls(
            list(graph.node),
            [info.name for info in graph.output],
            {tensor.name: tensor for tensor in graph.initializer},
            known,
            {entry.domain: entry.version for entry in proto.opset_import},
            proto.ir_version,
            list(proto.functions),
            proto.producer_name,
        )

    @functools.cached_property
    def _needed(self) -> list[str]:
        made = {name for node in self.nodes for name in node.output}
        used = [*(name for node in self.nodes for name in reads(node)), *self.outputs]
        return [name for name in dict.fromkeys(used) if name not in made]

    @property
    def inputs(self) -> list[str]:
        return [name for name in self._needed if name not in self.constants]

    def fact(self, name: str) -> Fact:
        return self.facts.get(name, UNKNOWN)

    @functools.cached_property
    def operators(self) -> frozenset[str]:
        """Those of its nodes, their bodies and its functions."""
        nodes = [*self.nodes, *(node for function in self.functions for node in function.node)]
        return frozenset(node.op_type for node in nested_nodes(nodes))

    def part(self, outputs: Iterable[str], given: Collection[str] = ()) -> Region:
        """What computes `outputs`, if the values in `given` are inputs."""
        outputs = list(dict.fromkeys(outputs))
        wanted, kept = set(outputs).difference(given), []
        for node in reversed(self.nodes):
            if not wanted.isdisjoint(node.output):
                kept.append(node)
                wanted.update(name for name in reads(node) if name not in given)
        return dataclasses.replace(self, nodes=kept[::-1], outputs=outputs)

    def with_shapes_of(self, names: Sequence[str]) -> Region:
        """A region that gives the shapes of these values."""
        nodes = [onnx.helper.make_node("Shape", [name], [f"{name}/shape of"]) for name in names]
        return dataclasses.replace(self, nodes=[*self.nodes, *nodes]).part(node.output[0] for node in nodes)

    def model(self, *, declare_outputs: bool = False) -> onnx.ModelProto:
        """A model with the boundary as its inputs and outputs. Large weights stay where they are stored."""
        name_of = _size_names([dim for name in self.inputs for dim in self.fact(name).shape or ()], self.assumed_sizes)
        ir_version = min(max(self.ir_version, 8 if self.functions else _IR_VERSIONS[0]), _IR_VERSIONS[-1])
        imports = [onnx.helper.make_opsetid(*entry) for entry in ({"": 13} | dict(self.opsets)).items()]
        model = onnx.ModelProto(
            ir_version=ir_version, opset_import=imports, functions=self.functions, producer_name=self.producer
        )
        graph = model.graph
        graph.name = "region"
        graph.node.extend(self.nodes)
        for name in self._needed:
            if name in self.constants:
                graph.initializer.append(self.constants[name])
                graph.initializer[-1].name = name
            else:
                fact = self.fact(name)
                graph.input.add(name=name, type=facts.to_type(fact, (lambda _: None) if fact.element else name_of))
        for name in self.outputs:
            info = graph.output.add(name=name)
            if name in self._needed:
                info.name = f"{name}/passed {len(graph.output)}"
                graph.node.append(onnx.helper.make_node("Identity", [name], [info.name]))
            if declare_outputs and self.fact(name).type_name:
                info.type.CopyFrom(facts.to_type(self.fact(name), lambda _: None))
        return model

    def signature(self, *, contents_up_to: float = math.inf, sizes: bool = True) -> Hashable:
        """Equal for regions that compute the same, but for the contents of their larger constants, or their sizes."""
        digest = hashlib.blake2b()
        for proto in (*self.nodes, *self.functions):
            digest.update(proto.SerializeToString())
        boundary: list[Hashable] = []
        for name in self._needed:
            tensor, fact = self.constants.get(name), self.fact(name)
            if tensor is None:
                contents = None if fact.value is None else tuple(fact.value.ravel().tolist())
                boundary.append((fact.type_name, fact.shape, contents, fact.range) if sizes else _outline(fact))
                continue
            boundary.append((tensor.data_type, tuple(tensor.dims)))
            if math.prod(tensor.dims) <= contents_up_to:
                nameless = copied(tensor)
                nameless.name = ""
                digest.update(nameless.SerializeToString())
        return digest.digest(), tuple(boundary), tuple(self.outputs), tuple(sorted(self.opsets.items()))


def _size_names(own: Sequence[Dim], assumed: Mapping[Dim, Dim]) -> Callable[[Dim], str]:
    """A runtime that follows sizes must know how they hang together, wherever it can tell each from the inputs."""
    numbers: dict[Dim, str] = {}
    solved = {dim: algebra.substitute(dim, assumed) if assumed else dim for dim in own}
    dims = list(solved.values())

    def numbered(dim: Dim) -> str:
        return numbers.setdefault(dim, f"size{len(numbers)}")

    def is_linear(dim: Dim) -> bool:
        terms = [(factor, term) for factor, term in algebra.terms(dim) if term != 1]
        return (
            len(terms) == 1
            and algebra.atoms(dim) == [terms[0][1]]
            and terms[0][0] > 0
            and algebra.at_least(terms[0][1], 0)
        )

    told = {algebra.atoms(dim)[0] for dim in dims if not isinstance(dim, int) and is_linear(dim)}

    def name_of(dim: Dim) -> str:
        dim = solved.get(dim, dim)
        is_told = told.issuperset(term for _, term in algebra.terms(dim) if term != 1) and algebra.denominator(dim) == 1
        return algebra.formula(dim, numbered) if is_told else numbered(dim)

    return name_of


def _outline(fact: Fact) -> Hashable:
    return fact.type_name, fact.shape and tuple(dim == 1 for dim in fact.shape), fact.value is None


class Extractor:
    """Makes regions of snapshots. A value has one name in all of them, whatever the model calls it."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._names: dict[Value, str] = {}

    def name(self, value: Value) -> str:
        return self._names.setdefault(value, f"value{len(self._names)}_")

    def extract(
        self,
        nodes: Sequence[Snapshot],
        outputs: Sequence[Wire],
        *,
        opsets: Mapping[str, int] | None = None,
        bare_bodies: bool = True,
    ) -> Region:
        """`bare_bodies` drops the declarations in subgraphs, which may be false."""
        ordered = _sorted(nodes)
        made = {wire.value for node in ordered for wire in node.outputs}
        protos, constants, known = [], {}, dict[str, Fact]()
        for node in ordered:
            names = {wire.name: self.name(wire.value) for wire in (*node.reads, *node.outputs)}
            protos.append(_renamed(node, names, self, bare=bare_bodies))
        for wire in (*(wire for node in ordered for wire in (*node.reads, *node.outputs)), *outputs):
            name = self.name(wire.value)
            known.setdefault(name, wire.fact)
            if wire.value not in made and name not in constants and (tensor := _constant(wire)) is not None:
                constants[name] = tensor
        functions = _called(self._model, protos)
        opsets = _used(_newest_opsets(ordered) if opsets is None else opsets, protos, functions)
        results = [self.name(wire.value) for wire in outputs]
        header = self._model.proto
        region = Region(protos, results, constants, known, opsets, header.ir_version, functions, header.producer_name)
        return dataclasses.replace(region, assumed_sizes=dict(self._model.assumed_sizes))


def _newest_opsets(nodes: Sequence[Snapshot]) -> dict[str, int]:
    opsets: dict[str, int] = {}
    for node in nodes:
        opsets |= {domain: max(opset, opsets.get(domain, 0)) for domain, opset in node.opsets.items()}
    return opsets


def _used(
    opsets: Mapping[str, int], nodes: Sequence[onnx.NodeProto], functions: Sequence[onnx.FunctionProto]
) -> dict[str, int]:
    used = {
        "",
        *(node.domain for node in nested_nodes([*nodes, *(n for function in functions for n in function.node)])),
    }
    return {domain: opset for domain, opset in opsets.items() if domain in used}


def _constant(wire: Wire) -> onnx.TensorProto | None:
    numbers = wire.fact.numbers
    return wire.tensor if wire.tensor is not None or numbers is None else onnx.numpy_helper.from_array(numbers)


def _sorted(nodes: Sequence[Snapshot]) -> list[Snapshot]:
    makers = {wire.value: index for index, node in enumerate(nodes) for wire in node.outputs}
    done: dict[int, None] = {}
    entered: set[int] = set()
    pending = list(range(len(nodes)))[::-1]
    while pending:
        index = pending[-1]
        if index in entered:
            done.setdefault(pending.pop())
        else:
            entered.add(index)
            sources = (makers.get(wire.value, index) for wire in reversed(nodes[index].reads))
            pending += [source for source in sources if source not in entered]
    return [nodes[index] for index in done]


def _renamed(node: Snapshot, names: Mapping[str, str], extractor: Extractor, *, bare: bool) -> onnx.NodeProto:
    proto = node.proto
    for field in ("name", "doc_string", "metadata_props"):
        proto.ClearField(field)
    if proto.domain == "ai.onnx":
        proto.ClearField("domain")
    # A broken model may use one name for an input and an output.
    for side, wires in ((proto.input, node.inputs), (proto.output, node.outputs)):
        own = iter(wires)
        side[:] = [name and extractor.name(next(own).value) for name in side]
    captured = {wire.name: names[wire.name] for wire in node.captured}
    for owner in nested_nodes([proto]):
        for body in (attribute.g for attribute in owner.attribute if attribute.HasField("g")):
            del body.value_info[:]
            for inner in body.node:
                inner.input[:] = [captured.get(name, name) for name in inner.input]
            for info in (*body.input[2 * (owner.op_type == "Loop") :], *body.output):
                info.name = captured.get(info.name, info.name)
                for dim in info.type.tensor_type.shape.dim:
                    dim.ClearField("dim_param")
                if bare:
                    info.ClearField("type")
    return proto


def nested_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        if node.attribute:
            yield from nested_nodes(inner for attribute in node.attribute for inner in attribute.g.node)


def _called(model: Model, nodes: Sequence[onnx.NodeProto]) -> list[onnx.FunctionProto]:
    found: dict[Scope, onnx.FunctionProto] = {}
    pending = list(nested_nodes(nodes)) if model.functions else []
    while pending:
        node = pending.pop()
        function = model.functions.get((node.domain, node.op_type, node.overload))
        if function is not None and function not in found:
            found[function] = commit_scope(function)
            del found[function].value_info[:]
            pending += nested_nodes(found[function].node)
    return list(found.values())[::-1]


def symbols_of(fact: Fact) -> list[algebra.Expr]:
    """The symbols in a fact's shape and elements, in a fixed order."""
    dims = [*(fact.shape or ()), *(fact.value.flat if fact.value is not None and fact.numbers is None else ())]
    found = [
        symbol for dim in dims if hasattr(dim, "free_symbols") for symbol in sorted(algebra.symbols_in(dim), key=str)
    ]
    return found + (symbols_of(fact.element) if fact.element else [])


def integer_attribute(node: onnx.NodeProto, name: str, default: int) -> int:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), default)
