"""A model as onnx-graphsurgeon nodes and variables that remember the protos they came from.

graphsurgeon's own import and export lose parts of a model, so the protos stay the truth.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import onnx
import onnx_graphsurgeon as gs

from .. import limits
from ..sizes.algebra import Dim
from ..sizes.conditions import Condition
from . import attributes, dtypes, schemas
from .dtypes import Array
from .facts import OVERRIDABLE, UNKNOWN, Fact

FaultKind = Literal["operator", "form", "type", "operand", "rank", "axis", "shape"]
FunctionKey = tuple[str, str, str]
Place = tuple[str, str, str]
"""A node's label, its operator and the path of its scope."""


@dataclass(frozen=True)
class Fault:
    """How a node breaks its operator's contract. `operand` is the index of the input at fault, if one is."""

    kind: FaultKind
    message: str
    operand: int | None = None


class Value(gs.Variable):  # type: ignore[misc]
    """One definition of a name. `inputs` holds its producer, and `outputs` its readers in every scope."""

    name: str
    inputs: list[Node]
    outputs: list[Node]
    fact: Fact = UNKNOWN
    weight: onnx.TensorProto | onnx.SparseTensorProto | None = None
    is_input = False
    is_absent = False
    """An input of a function that the present call leaves out."""
    exports = 0
    """How many graph outputs return it."""
    claims: tuple[onnx.ValueInfoProto, ...] = ()
    removed = False

    # graphsurgeon compares by name, and names repeat across scopes and in broken models.
    __eq__ = object.__eq__
    __hash__ = object.__hash__
    # Its hook on every assignment is slow, and only matters where `inputs` or `outputs` is replaced whole.
    __setattr__ = object.__setattr__

    def __init__(self, name: str, scope: Scope) -> None:
        super().__init__(name)
        self.scope = scope

    def __bool__(self) -> bool:
        """False for an optional input or output that is left out."""
        return bool(self.name)

    # graphsurgeon's constructor assigns to these two. The facts decide them, so an assignment changes nothing.
    dtype = property(lambda self: dtypes.to_numpy(self.fact.dtype) if self.fact.dtype else None, lambda *_: None)
    shape = property(lambda self: self.fact.shape, lambda *_: None)

    @property
    def producer(self) -> Node | None:
        return self.inputs[0] if self.inputs else None

    @property
    def readers(self) -> list[Node]:
        return list(dict.fromkeys(self.outputs))

    @property
    def is_defined(self) -> bool:
        return bool(self.inputs) or self.is_input or self.weight is not None

    @property
    def is_overridable(self) -> bool:
        return self.is_input and self.weight is not None and self.scope.model.proto.ir_version >= 4

    @property
    def stored_tensor(self) -> onnx.TensorProto | None:
        """The tensor of a fixed initializer or of a Constant node."""
        producer = self.producer
        tensor = producer.attrs.get("value") if producer and producer.is_op("Constant") else self.weight
        return tensor if isinstance(tensor, onnx.TensorProto) and not self.is_overridable else None

    @property
    def constant(self) -> Array | None:
        """The elements, where they are the same in every run and few enough to read."""
        if self.fact.numbers is not None:
            return None if self.fact.marks & OVERRIDABLE else self.fact.numbers
        tensor = self.stored_tensor
        if tensor is None or math.prod(tensor.dims) > limits.FOLDED_ELEMENTS:
            return None
        return self.scope.model.read_array(tensor)


class Node(gs.Node):  # type: ignore[misc]
    """`attrs` holds Python values; a graph attribute is a `Scope`. Edit `inputs` and `outputs` in place."""

    op: str
    name: str
    domain: str
    attrs: dict[str, Any]
    inputs: list[Value]
    outputs: list[Value]
    source: onnx.NodeProto | None = None
    stored_attrs: dict[str, tuple[Any, onnx.AttributeProto]]
    overload = ""
    made_by = ""
    origin: Place | None = None
    """For a node that we made, the user's node that it stands for."""
    read_as = 0
    """Another opset that the node is written in, until it or the model is converted."""
    previous: Node | None = None
    following: Node | None = None
    fault: Fault | None = None
    was_mistyped = False
    """A repair has changed the types that it computes in."""
    is_narrowed = False
    """A repair has it compute int64 in 32 bits, and no range proves that exact."""
    is_opaque = False
    """Nothing can infer the node, so its outputs are taken as declared."""
    conditions: tuple[Condition, ...] = ()
    removed = False

    __eq__ = object.__eq__
    __hash__ = object.__hash__
    __setattr__ = object.__setattr__

    def __init__(
        self, scope: Scope, op: str, domain: str, name: str, inputs: Iterable[Value], outputs: Iterable[Value]
    ) -> None:
        super().__init__(op, name, {}, list(inputs), list(outputs), domain)
        self.scope = scope
        self.stored_attrs = {}

    def is_op(self, *ops: str) -> bool:
        return self.op in ops and self.domain in schemas.STANDARD_DOMAINS

    @property
    def opset(self) -> int:
        return self.read_as or self.scope.root.opsets.get(self.domain, 0)

    @property
    def schema(self) -> schemas.Schema | None:
        return schemas.find(self.op, self.domain, self.opset)

    @property
    def function_key(self) -> FunctionKey:
        return self.domain, self.op, self.overload

    @property
    def function(self) -> Scope | None:
        """The local function that this node calls."""
        functions = self.scope.model.functions
        return functions.get(self.function_key) if functions and self.schema is None else None

    @property
    def bodies(self) -> list[Scope]:
        return [value for value in self.attrs.values() if isinstance(value, Scope)]

    @property
    def captured(self) -> list[Value]:
        """The outer values that its bodies read or return."""
        scopes = dict.fromkeys(scope for body in self.bodies for scope in body.nested())
        used = [port.value for scope in scopes for port in scope.outputs]
        used += [value for scope in scopes for node in scope for value in node.inputs]
        return list(dict.fromkeys(value for value in used if value and value.scope not in scopes))

    def attr(self, name: str, default: Any = None) -> Any:
        """The attribute as this call sees it, else the schema's default, else `default`."""
        value = self.attrs.get(name)
        if isinstance(value, attributes.Reference):
            value = self.scope.root.bindings.get(value.name)
        if value is None and (schema := self.schema) and name in schema.attributes:
            value = schema.attributes[name].default
        return default if value is None else value

    def input(self, which: int | str) -> Value | None:
        """The input at an index or with a formal name, unless it is left out."""
        if isinstance(which, str):
            schema = self.schema
            which = schema.input_index.get(which, len(self.inputs)) if schema else len(self.inputs)
        value = self.inputs[which] if which < len(self.inputs) else None
        return value if value and not value.is_absent else None

    def integers(self, name: str) -> list[int] | None:
        """A constant operand, whether this opset has it as an attribute or as an input."""
        value = self.input(name)
        if value is not None:
            return None if (array := value.constant) is None else [int(item) for item in array.flat]
        found = self.attr(name)
        return None if found is None else list(found) if isinstance(found, tuple) else [found]

    @property
    def label(self) -> str:
        """The node's name, or that of its first output where it has none."""
        return self.name or next((value.name for value in self.outputs if value), "")

    @property
    def place(self) -> Place:
        """As the user's own model has it."""
        return self.origin or (self.label, self.op, self.scope.path)


@dataclass(eq=False)
class Port:
    """An entry of a scope's inputs, outputs or value_info. A function's inputs and outputs have no `info`."""

    value: Value
    info: onnx.ValueInfoProto | None


class Scope:
    """A graph, a subgraph or a function body. Its nodes are a linked list, so an edit costs the same anywhere."""

    def __init__(self, model: Model, source: onnx.GraphProto | onnx.FunctionProto, parent: Scope | None) -> None:
        self.model = model
        self.source = source
        self.parent = parent
        self.root: Scope = parent.root if parent else self
        if parent is not None:
            model.may_have_bodies = True
        self.owner: Node | None = None
        self.title = ""
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        self.annotations: list[Port] = []
        self.weights: list[Value] = []
        self.first: Node | None = None
        self.last: Node | None = None
        self.guard: Dim | None = 1
        """Positive at the sizes for which the scope runs; None where that is not a matter of sizes."""
        self.visits: list[dict[Value, Fact]] = []
        """Within a function: the facts of the declared values, for each call."""
        # The rest is used on a root only.
        self.opsets: dict[str, int] = {}
        self.bindings: dict[str, Any] = {}
        self.names: Counter[str] = Counter()
        """How often each name of a value or a node is defined."""
        self.suffixes: Counter[str] = Counter()

    @property
    def is_function(self) -> bool:
        return isinstance(self.source, onnx.FunctionProto)

    @property
    def path(self) -> str:
        """Where the scope is, for a person. Empty for the main graph."""
        if self.owner is None:
            return self.title
        outer = self.owner.scope.path
        return f"{self.title} of {self.owner.op} {self.owner.label!r}" + (f" in {outer}" if outer else "")

    @property
    def is_dead(self) -> bool:
        return self.guard == 0 or (self.parent is not None and self.parent.is_dead)

    def __iter__(self) -> Iterator[Node]:
        node = self.first
        while node is not None:
            yield node
            node = node.following

    def nested(self) -> Iterator[Scope]:
        """This scope and those inside it, outer ones first."""
        yield self
        for node in self if self.model.may_have_bodies else ():
            if node.attrs:
                for body in node.bodies:
                    yield from body.nested()

    def nested_nodes(self) -> Iterator[Node]:
        return (node for scope in self.nested() for node in scope)

    def definitions(self) -> Iterator[Value]:
        """The scope's inputs, weights and node outputs. A weight that is also an input comes twice."""
        yield from (port.value for port in self.inputs)
        yield from (value for value in self.weights if not value.removed)
        yield from (value for node in self for value in node.outputs if value)

    def holder(self, node: Node) -> Node | None:
        """The node of this scope that is `node` or encloses it."""
        found: Node | None = node
        while found is not None and found.scope is not self:
            found = found.scope.owner
        return found

    def link(self, node: Node, after: Node | None) -> None:
        """Put `node` behind `after`, or first."""
        following = after.following if after else self.first
        node.scope, node.removed = self, False
        self._join(after, node)
        self._join(node, following)
        self.model.calls[node.function_key] += 1

    def unlink(self, node: Node) -> None:
        """Take `node` out. It keeps its own links, so that a walk can go on from it."""
        self._join(node.previous, node.following)
        node.removed = True
        self.model.calls[node.function_key] -= 1

    def _join(self, left: Node | None, right: Node | None) -> None:
        if left is None:
            self.first = right
        else:
            left.following = right
        if right is None:
            self.last = left
        else:
            right.previous = left

    def fresh_name(self, wish: str) -> str:
        """A name that no value or node under this root has."""
        root, name = self.root, wish
        while name in root.names:
            root.suffixes[wish] += 1
            name = f"{wish}_{root.suffixes[wish]}"
        root.names[name] = 1
        return name


class Model:
    """The main graph and the local functions. Rules edit the header fields of `proto` in place."""

    main: Scope

    def __init__(self, proto: onnx.ModelProto, fill: Callable[[onnx.TensorProto], onnx.TensorProto]) -> None:
        self.proto = proto
        self.fill = fill
        self.function_scopes: list[Scope] = []
        self.functions: dict[FunctionKey, Scope] = {}
        self.calls: Counter[FunctionKey] = Counter()
        self.may_have_bodies = False
        """Until a subgraph is made, no node need be searched for one."""
        self.freeings: list[Any] = []
        """The plans by which traced sizes were freed, for the check of their rows."""
        self.solved_conditions: list[Condition] | None = None
        """Set once the inputs are declared in solved form. Inference then reads a name such as `past+length`."""
        self.may_assume_sizes = True
        """Whether an input may be declared at only some of the sizes that the model takes."""
        self.assumed_names: dict[str, str] = {}
        """Each solved name that holds for a target alone, with the former name. Inference goes on reading that."""
        self.assumed_sizes: dict[Dim, Dim] = {}
        """What those names say of the inputs' dimensions."""
        self.assumed_conditions: dict[Condition, str] = {}
        """Those of the solved conditions that the model does not need, each with the target that does."""
        self.max_rank: int | None = None
        """The highest rank that a demand allows."""
        self.opset_limits: dict[str, int] = {}
        """The opsets that a demand has set, and that no repair may pass."""
        self.possible_opsets: dict[str, tuple[int, int]] = {}
        """For a domain whose import was missing, the lowest and the highest version that its nodes fit."""

    @property
    def roots(self) -> list[Scope]:
        return [self.main, *self.function_scopes]

    def scopes(self) -> Iterator[Scope]:
        for root in self.roots:
            yield from root.nested()

    def nodes(self) -> Iterator[Node]:
        for scope in self.scopes():
            yield from scope

    @property
    def operators(self) -> set[str]:
        """Those that it holds now."""
        return {op for (_, op, _), count in self.calls.items() if count > 0}

    def imports_of(self, root: Scope) -> Any:
        """The `opset_import` list that governs a root."""
        return root.source.opset_import if isinstance(root.source, onnx.FunctionProto) else self.proto.opset_import

    def read_imports(self) -> None:
        for root in self.roots:
            entries = sorted(self.imports_of(root), key=lambda entry: entry.version)
            root.opsets = {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in entries}

    def read_array(self, tensor: onnx.TensorProto) -> Array | None:
        """None for a tensor whose data does not fit its type and shape: the ONNX check reports that."""
        try:
            return onnx.numpy_helper.to_array(self.fill(tensor))
        except (ValueError, TypeError, KeyError):
            return None
