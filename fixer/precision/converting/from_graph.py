"""The nodes that the graph itself shows to need float32, whatever the inputs are."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from ...graph import dtypes
from ...graph.facts import FED, Fact
from ...graph.view import Node, Value
from ...inference.operators import Trait, has_trait
from ...judge.inputs.ports import InputPort
from ...retyping import constants, places
from ...retyping.weights import Weights
from ...sizes import algebra
from .causes import Cause, Kept, Reason
from .flow import Flow, floats, is_product, is_weight

# Their results are small, however large their operands are.
_BOUNDING = (
    *("Softmax", "Hardmax", "Sigmoid", "HardSigmoid", "Tanh", "Softsign", "Erf", "Sign", "Sin", "Cos", "Atan", "Log"),
    *("Exp", "LayerNormalization", "InstanceNormalization", "GroupNormalization", "LpNormalization"),
    "BatchNormalization",
)
# By operator, the inputs that are indices, coordinates or angles.
_POSITIONS = {
    **dict.fromkeys(("Floor", "Ceil", "Round", "Sin", "Cos", "Tan", "AffineGrid"), (0,)),
    **dict.fromkeys(("Mod", "OneHot"), (0, 1)),
    **dict.fromkeys(("GridSample", "RoiAlign", "MaxRoiPool", "Upsample"), (1,)),
    "Range": (0, 1, 2),
    "Resize": (1, 2),
}
_CHOICES = ("ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "NonZero", "Unique")
_SUMS_OF_SQUARES = ("ReduceL2", "ReduceSumSquare")
_GROWING_SUMS = ("ReduceSum", "ReduceL1", "ReduceProd", "CumSum", "ReduceSumSquare")
MEANS = ("ReduceMean", "GlobalAveragePool", "ReduceL2", "ReduceLogSum", "GlobalLpPool")
_LOWEST_SCORE = -1e4


def needing_float32(flow: Flow, ports: Iterable[InputPort], weights: Weights, *, is_measured: bool) -> Kept:
    """`is_measured` says that runs will show how large the values get."""
    needs = _Needs(flow, is_measured)
    needs.for_constants(weights)
    needs.for_given_masks()
    needs.for_counts({port.value for port in ports if port.uses.is_mask})
    needs.for_positions_and_choices()
    if flow.half == dtypes.FLOAT16:
        needs.for_squares()
    needs.for_long_sums()
    needs.for_accumulators()
    return needs.kept


class _Needs:
    def __init__(self, flow: Flow, is_measured: bool) -> None:
        self._flow, self._is_measured, self._type = flow, is_measured, dtypes.name(flow.half)
        self._last_whole = 2 ** dtypes.SIGNIFICAND_BITS[flow.half]
        self._seen: dict[object, set[Value]] = {}
        self._formulas = _formulas(flow)
        self.kept: Kept = {}

    def _keep(self, nodes: Iterable[Node], reason: Reason) -> None:
        for node in nodes:
            self.kept.setdefault(node, reason)

    def _walked(self, kind: object) -> set[Value]:
        return self._seen.setdefault(kind, set())

    def for_constants(self, weights: Weights) -> None:
        for node in self._flow.nodes:
            for fill in constants.in_attributes(node, dtypes.FLOAT).values() if floats(*node.outputs[:1]) else ():
                self._for_constant(node.outputs[0], fill)
        for value in self._flow.values:
            tensor = value.weight if value.is_overridable else value.stored_tensor
            if (array := value.constant if tensor is None else weights.telling_elements(value)) is not None:
                self._for_constant(value, array)

    def _for_constant(self, value: Value, array: dtypes.Array) -> None:
        half, nodes = self._flow.half, [n for n in self._flow.holders(value) if n in value.readers or n.bodies]
        if not nodes:
            return
        if (large := array[constants.too_large(array, half)]).size:
            if not all(_is_a_loose_bound(node, value, large) for node in nodes):
                cause = Cause.MASK if (large < 0).all() else Cause.RANGE
                text = f"{value.name!r} holds {large.flat[0]:.3g}, which {self._type} cannot"
                self._while_large(value, Reason(cause, nodes[0], text))
        elif (lost := array[constants.fades(array, half)]).size:
            text = f"{value.name!r} holds {lost.flat[0]:.3g}, which is too small for {self._type}"
            self._while_small(value, Reason(Cause.SMALL_CONSTANT, nodes[0], text))
        elif (lost := array[constants.miscounted(array, half)]).size and not any(map(is_product, nodes)):
            text = f"{value.name!r} holds {lost.flat[0]:.0f}, and {self._counts_to}"
            self._while_counting(value, Reason(Cause.INDEX, nodes[0], text))

    @property
    def _counts_to(self) -> str:
        return f"{self._type} counts only to {self._last_whole:,}"

    def _while_large(self, start: Value, reason: Reason) -> None:
        """Up to the node that makes it small again. Whether a product needs float32 is left to the runs."""

        def passes(node: Node, value: Value) -> bool:
            is_divisor = node.is_op("Div") and node.inputs[1] is value
            return not (is_divisor or is_product(node) or node.is_op(*_BOUNDING))

        reached = [node for node, _ in self._flow.downstream(start, passes, self._walked(reason.cause))]
        is_mask = reason.cause is Cause.MASK
        due = (n for n in reached if not is_product(n) or start in n.inputs or (is_mask and not self._is_measured))
        self._keep(
            [*start.inputs, *(node for node in due if reason.cause is not Cause.INNER_SUM or not is_product(node))],
            reason,
        )

    def _while_small(self, floor: Value, reason: Reason) -> None:
        """With the squares that it is the floor of, and up to the quotient or the logarithm that it guards."""

        def passes(node: Node, _: Value) -> bool:
            return _keeps_small(node) or node.is_op("Reciprocal", "Pow")

        reached = [node for node, _ in self._flow.downstream(floor, passes, set())]
        weighted = [] if floor.fact.marks & FED else floor.readers
        self._keep([*floor.inputs, *(node for node in reached if node in weighted or not is_product(node))], reason)
        for node in (node for node in floor.readers if node.is_op("Add", "Sum", "Max", "Clip")):
            self._keep(small_values_before(self._flow, node.outputs[0]), reason)

    def _while_counting(self, start: Value, reason: Reason) -> None:
        """Up to the node where it meets the data."""

        def passes(node: Node, _: Value) -> bool:
            return self._formulas.issuperset(floats(*node.outputs)) and not node.is_op(*_BOUNDING, "Sqrt")

        reached = (node for node, _ in self._flow.downstream(start, passes, self._walked(Cause.INDEX)))
        self._keep([*start.inputs, *(node for node in reached if not is_product(node))], reason)

    def for_given_masks(self) -> None:
        """An input that is added to scores may hold the lowest float32."""

        def passes(node: Node, _: Value) -> bool:
            return node.is_op("Add", "Sum", "Where") or has_trait(node.op, Trait.MOVES_ELEMENTS)

        for softmax in (node for node in self._flow.nodes if node.is_op("Softmax", "LogSoftmax")):
            before = [node for node, _ in self._flow.upstream(softmax.inputs[0], passes, set()) if passes(node, _)]
            given = (v for node in before for v in floats(*node.inputs) if v.is_input and v.scope.owner is None)
            for value in (value for value in given if value.weight is None and any(n.op == "Add" for n in before)):
                text = f"the input {value.name!r} is added to scores, and may hold a mask that {self._type} cannot"
                self._while_large(value, Reason(Cause.MASK, softmax, text))

    def for_counts(self, masks: set[Value]) -> None:
        """Integers that become floats, which the runs may only have seen at small sizes."""
        for node in (node for node in self._flow.nodes if floats(*node.outputs[:1])):
            is_cast = node.is_op("Cast") and not self._is_exact(node.inputs[0], masks)
            if (is_cast or node.is_op("Range")) and node.outputs[0].constant is None:
                text = f"{node.outputs[0].name!r} holds whole numbers, and {self._counts_to}"
                self._while_counting(node.outputs[0], Reason(Cause.INDEX, node, text))

    def _is_exact(self, value: Value, masks: set[Value]) -> bool:
        fact: Fact = value.fact
        if fact.dtype not in dtypes.INTEGERS or dtypes.holds(self._flow.half, fact.dtype) or value in masks:
            return True
        if fact.range is not None and fact.range.magnitude <= self._last_whole:
            return True
        node = value.producer
        is_moved = node is not None and has_trait(node.op, Trait.MOVES_ELEMENTS) and node.op != "Concat"
        return node is not None and is_moved and self._is_exact(node.inputs[0], masks)

    def for_positions_and_choices(self) -> None:
        """Back to the product or the input that they come from."""

        def passes(node: Node, _: Value) -> bool:
            return not is_product(node) and not has_trait(node.op, Trait.READS_QUANTIZED | Trait.QUANTIZES)

        for node in self._flow.nodes:
            for value, cause, role in _exact_operands(node):
                before = self._flow.upstream(value, passes, self._walked(passes))
                reason = Reason(cause, node, f"{value.name!r} {role}, so its last digits matter")
                is_data = node.inputs[0] is not value and node.is_op("Resize", "Upsample")
                own = [] if (is_data and node.input("roi") is not value) or not _has_elements(value) else [node]
                self._keep([*own, *(each for each, _ in before if passes(each, value))], reason)

    def for_squares(self) -> None:
        """A norm that is written out. Real activations have outliers that generated inputs need not show."""
        for node in (node for node in self._flow.nodes if (value := magnified(node)) and floats(value)):
            operand = magnified(node)
            assert operand is not None
            before = small_values_before(self._flow, operand)
            if square := next(filter(_is_a_square, before), None):
                text = f"it squares {square.inputs[0].name!r}, and float16 holds the squares of 0.008 to 255 only"
                reason = self.kept.get(square) or Reason(Cause.RANGE, square, text)
                self._keep([*before, node], reason)
                if node.op != "Div" and node.op != "Log":
                    self._while_small(node.outputs[0], reason)

    def for_long_sums(self) -> None:
        """Over a dynamic axis, which is short in the runs."""
        for node in self._flow.nodes:
            if node.is_op(*_GROWING_SUMS, *MEANS) and floats(*node.outputs) and summed_count(node) is None:
                reason = Reason(Cause.INNER_SUM, node, "it sums over a dynamic axis, which may be long")
                self._keep([node], reason)
                if node.is_op(*_GROWING_SUMS):
                    self._while_large(node.outputs[0], reason)

    def for_accumulators(self) -> None:
        """A state that is added to at each turn stops growing once the steps are below its last digit."""

        def passes(node: Node, _: Value) -> bool:
            return not is_product(node) and not node.is_op(*_BOUNDING)

        for owner, body in ((node, body) for node in self._flow.nodes if node.op != "If" for body in node.bodies):
            inputs, results = places.passed_ports(owner, body)
            for state, result in zip(inputs[: len(inputs) - owner.attr("num_scan_inputs", 0)], results):
                after = {node for node, _ in self._flow.downstream(state.value, passes, set()) if passes(node, _)}
                cycle = [node for node, _ in self._flow.upstream(result.value, passes, set()) if node in after]
                if floats(state.value) and any(node.is_op("Add", "Sub", "Sum") for node in cycle):
                    reason = Reason(Cause.INNER_SUM, owner, f"{state.value.name!r} adds up over its turns")
                    self._keep([owner, *cycle], reason)
                    self._while_large(state.value, reason)


def magnified(node: Node) -> Value | None:
    """The operand whose small elements make large differences."""
    if node.is_op("Div"):
        return node.inputs[1]
    exponent = node.inputs[1].constant if node.is_op("Pow") else None
    is_root = exponent is not None and bool((exponent < 1).any())
    return node.inputs[0] if is_root or node.is_op("Log", "Sqrt", "Reciprocal") else None


def small_values_before(flow: Flow, value: Value) -> list[Node]:
    """The nodes that make and pass on its small elements, back to the square or the probability."""
    before = flow.upstream(value, lambda node, _: _keeps_small(node), set())
    return [node for node, _ in before if not is_product(node)]


def summed_count(node: Node) -> int | None:
    """How many elements go into one result. None where that is no fixed number."""
    data, result = node.inputs[0].fact.shape, node.outputs[0].fact.shape
    if node.is_op("AveragePool", "LpPool"):
        return int(math.prod(node.attr("kernel_shape")))
    if data is None or result is None:
        return None
    summed = list(data)
    if node.is_op("CumSum", "Softmax", "LogSoftmax", "LpNormalization"):
        summed = [data[axis] for axis in node.integers("axis") or range(len(data))] if data else []
    else:
        for dim in (dim for dim in result if dim in summed):
            summed.remove(dim)
    sizes = [algebra.evaluate(dim, {}) for dim in summed]
    return None if None in sizes else math.prod(filter(None, sizes))


def _keeps_small(node: Node) -> bool:
    return node.is_op("Add", "Max", "Clip", "Sqrt", "Abs") or has_trait(node.op, Trait.ONLY_ADDS | Trait.MOVES_ELEMENTS)


def _is_a_square(node: Node) -> bool:
    if node.is_op("Pow"):
        return (exponent := node.inputs[1].constant) is not None and bool((exponent >= 2).all())
    return node.is_op(*_SUMS_OF_SQUARES) or (node.is_op("Mul") and node.inputs[0] is node.inputs[1])


def _is_a_loose_bound(node: Node, value: Value, large: dtypes.Array) -> bool:
    """It only stands for no limit, as the end of the half type does too."""
    is_upper = node.is_op("Min") or (node.is_op("Clip") and node.input(2) is value)
    is_lower = node.is_op("Max") or (node.is_op("Clip") and node.input(1) is value)
    return bool((is_upper and (large > 0).all()) or (is_lower and (large < _LOWEST_SCORE).all()))


def _has_elements(value: Value) -> bool:
    return value.fact.size != 0


def _exact_operands(node: Node) -> Iterator[tuple[Value, Cause, str]]:
    if node.is_op("Cast") and node.attr("to") in dtypes.INTEGERS:
        yield from ((value, Cause.INDEX, "becomes an integer") for value in floats(*node.inputs))
    elif node.is_op(*_POSITIONS):
        operands = floats(*(value for index, value in enumerate(node.inputs) if index in _POSITIONS[node.op]))
        yield from ((value, Cause.INDEX, "is an index, a coordinate or an angle") for value in operands)
    elif node.is_op(*_CHOICES) or has_trait(node.op, Trait.ORDERS | Trait.HAS_THRESHOLDS):
        yield from ((value, Cause.CHOICE, "decides a choice") for value in floats(*node.inputs))


def _formulas(flow: Flow) -> set[Value]:
    """The values that are computed from nothing but small constants, sizes and integers."""
    found = {value for value in flow.values if not value.fact.marks & FED}
    for node in flow.nodes:
        operands = floats(*node.inputs)
        is_looked_up = any(map(is_weight, operands)) and not has_trait(
            node.op, Trait.ELEMENTWISE | Trait.MOVES_ELEMENTS
        )
        makers = (node, *(maker for value in node.inputs for maker in value.inputs))
        is_quantized = any(has_trait(each.op, Trait.READS_QUANTIZED | Trait.QUANTIZES) for each in makers)
        if found.issuperset(operands) and not (is_quantized or node.bodies or (is_looked_up and is_product(node))):
            found.update(() if is_looked_up and node.is_op("Gather") else floats(*node.outputs))
    return found
