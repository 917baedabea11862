"""The nodes that the graph itself shows to need float32, whatever the inputs are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np

from ...graph import dtypes
from ...graph.dtypes import Array
from ...graph.facts import FED
from ...graph.view import Node, Value
from ...inference.operators import Trait, has_trait
from ...inference.upstream import upstream
from ...judge.inputs.ports import InputPort
from ...retyping import constants, places
from ...retyping.weights import Weights
from . import operators
from .causes import Cause, Kept, Reason
from .flow import Flow, floats, is_product, is_quantized, is_weight
from .operators import BOUNDING, GROWING_SUMS, INNER_SUMS

_LOWEST_SCORE = -1e3
_MOST_STEPS = 64


def needing_float32(flow: Flow, ports: Iterable[InputPort], weights: Weights, selections: Collection[Node]) -> Kept:
    """A node has the first reason that is found for it. `selections` are products that were seen to add nothing up."""
    needs = _Needs(flow)
    needs.for_constants(weights)
    needs.for_given_masks()
    needs.for_counts({port.value for port in ports if port.uses.is_mask})
    needs.for_positions_and_choices()
    if flow.half == dtypes.FLOAT16:
        needs.for_squares()
        needs.for_exponentials()
    needs.for_logarithms()
    needs.for_long_sums(selections)
    needs.for_accumulators()
    return needs.kept


def small_values_before(flow: Flow, value: Value) -> list[Node]:
    """The nodes that make and pass on its small elements, back to the square or the probability."""
    return _without_products(flow.upstream(value, operators.keeps_small))


def large_values_after(flow: Flow, value: Value, seen: set[Value] | None = None) -> list[Node]:
    """Its producer, and the nodes up to the one that makes it small again.

    A product is left to the runs, but for an attention node that takes it as its mask.
    """
    seen = set() if seen is None else seen
    reached = list(flow.downstream(value, lambda node: operators.keeps_large(node) and not is_product(node), seen))
    return [*value.inputs, *(node for node in reached if not is_product(node) or operators.fused_mask(node) in seen)]


class _Needs:
    def __init__(self, flow: Flow) -> None:
        self._flow, self._type = flow, dtypes.name(flow.half)
        self._last_whole = 2 ** dtypes.SIGNIFICAND_BITS[flow.half]
        self._counts_to = f"{self._type} counts only to {self._last_whole:,}"
        self._formulas = _formulas(flow)
        self._walked = defaultdict[object, set[Value]](set)
        self.kept: Kept = {}

    def _keep(self, nodes: Iterable[Node], reason: Reason) -> None:
        for node in nodes:
            self.kept.setdefault(node, reason)

    def _while_large(self, start: Value, reason: Reason) -> None:
        self._keep(large_values_after(self._flow, start, self._walked[reason.cause]), reason)

    def _while_growing(self, start: Value, reason: Reason) -> None:
        """With the products on the way, as no run shows how large it gets."""
        reached = self._flow.downstream(start, operators.keeps_large, self._walked[Cause.INNER_SUM])
        self._keep([*start.inputs, *reached], reason)

    def _while_small(self, start: Value, reason: Reason) -> None:
        """Up to the quotient or the logarithm that magnifies it."""

        def passes(node: Node) -> bool:
            return operators.keeps_small(node) or node.is_op("Reciprocal", "Pow")

        self._keep([*start.inputs, *_without_products(self._flow.downstream(start, passes))], reason)

    def _while_counting(self, start: Value, reason: Reason) -> None:
        """Up to the node where it meets the data."""

        def passes(node: Node) -> bool:
            return self._formulas.issuperset(floats(*node.outputs)) and not node.is_op(*BOUNDING, "Sqrt")

        reached = _without_products(self._flow.downstream(start, passes, self._walked[self._while_counting]))
        self._keep([*start.inputs, *reached], reason)
        if start.producer is not None and _grows_with_a_size(start.producer):
            # A position bias makes the scores as large as the positions.
            for node in (node for node in reached if node.is_op("Add", "Sub", "Mul") and not passes(node)):
                self._while_large(node.outputs[0], reason)

    def for_constants(self, weights: Weights) -> None:
        for node in (node for node in self._flow.nodes if floats(*node.outputs[:1])):
            for fill in constants.in_attributes(node, dtypes.FLOAT).values():
                self._for_constant(node.outputs[0], fill)
        for value in self._flow.values:
            is_stored = value.weight is not None or value.stored_tensor is not None
            if (array := weights.telling_elements(value) if is_stored else value.constant) is not None:
                self._for_constant(value, array)

    def _for_constant(self, value: Value, array: Array) -> None:
        half = self._flow.half
        readers = [node for node in self._flow.holders(value) if node is not value.producer]
        if not readers:
            return
        if (huge := array[constants.too_large(array, half)]).size:
            if all(operators.is_no_limit(node, value, huge) for node in readers):
                return
            text = f"{value.name!r} holds {huge.flat[0]:.3g}, which {self._type} cannot"
            reason = Reason(Cause.MASK if (huge < 0).all() else Cause.RANGE, readers[0], text)
            self._while_large(value, reason)
            self._keep(readers, reason)
        elif self._is_added_to_scores(value, array):
            text = f"{value.name!r} holds {array.min():.3g}, beside which {self._type} loses the scores of a masked row"
            self._while_large(value, Reason(Cause.MASK, readers[0], text))
        elif (faint := array[constants.fades(array, half)]).size:
            text = f"{value.name!r} holds {faint.flat[0]:.3g}, which is too small for {self._type}"
            reason = Reason(Cause.SMALL_CONSTANT, readers[0], text)
            self._while_small(value, reason)
            self._keep(readers, reason)
            for floored in (node.outputs[0] for node in readers if node.is_op("Add", "Sum", "Max", "Clip")):
                self._keep(small_values_before(self._flow, floored), reason)
        elif not any(map(is_product, readers)) and (lost := array[constants.miscounted(array, half)]).size:
            text = f"{value.name!r} holds {lost.flat[0]:.0f}, and {self._counts_to}"
            self._while_counting(value, Reason(Cause.INDEX, readers[0], text))

    def _is_added_to_scores(self, value: Value, array: Array) -> bool:
        if not (_LOWEST_SCORE >= array.min(initial=0) > -np.inf):
            return False
        reached = large_values_after(self._flow, value)
        return any(node.is_op("Add") for node in reached) and any(node.is_op("Softmax") for node in reached)

    def for_given_masks(self) -> None:
        """An input that is added to scores may hold the lowest float32."""

        def passes(node: Node) -> bool:
            return node.is_op("Add", "Sum", "Where", "Slice", "Gather") or has_trait(node.op, Trait.MOVES_ELEMENTS)

        inputs = {port.value for port in self._flow.model.main.inputs if port.value.weight is None}
        for node in self._flow.nodes:
            scores = node.inputs[0] if node.is_op("Softmax", "LogSoftmax") else operators.fused_mask(node)
            before = [] if scores is None else list(filter(passes, self._flow.upstream(scores, passes)))
            if scores is None or not (is_product(node) or any(each.is_op("Add", "Sum") for each in before)):
                continue
            for value in filter(inputs.__contains__, floats(scores, *(v for each in before for v in each.inputs))):
                text = f"the input {value.name!r} is added to scores, and may hold a mask that {self._type} cannot"
                self._while_large(value, Reason(Cause.MASK, node, text))

    def for_counts(self, masks: Collection[Value]) -> None:
        """Integers that become floats, which the runs may only have seen at small sizes."""
        for node in (node for node in self._flow.nodes if floats(*node.outputs[:1])):
            is_rounded = node.is_op("Cast") and not self._is_exact(node.inputs[0], masks)
            if (is_rounded or node.is_op("Range")) and node.outputs[0].constant is None:
                text = f"{node.outputs[0].name!r} holds whole numbers, and {self._counts_to}"
                self._while_counting(node.outputs[0], Reason(Cause.INDEX, node, text))

    def _is_exact(self, value: Value, masks: Collection[Value]) -> bool:
        while value.fact.dtype in dtypes.INTEGERS and not dtypes.holds(self._flow.half, value.fact.dtype):
            span, node = value.fact.range, value.producer
            if value in masks or (span is not None and span.magnitude <= self._last_whole):
                return True
            if node is None or node.is_op("Concat") or not has_trait(node.op, Trait.MOVES_ELEMENTS):
                return False
            value = node.inputs[0]
            if value.fact.dtype in dtypes.FLOATS:
                return False
        return True

    def for_positions_and_choices(self) -> None:
        """Back to the product or the input that they come from."""

        def passes(node: Node) -> bool:
            return not is_product(node) and not is_quantized(node)

        for node in self._flow.nodes:
            for value, cause, role in operators.exact_operands(node):
                before = filter(passes, self._flow.upstream(value, passes, self._walked[passes]))
                # The scales of a Resize stay in float32 whatever its data is.
                is_tied = value in self._flow.converted_values(node) or not self._flow.can_convert(node)
                reason = Reason(cause, node, f"{value.name!r} {role}, so its last digits matter")
                self._keep([node, *before] if is_tied else before, reason)

    def for_squares(self) -> None:
        """A norm that is written out. Real activations have outliers that generated inputs need not show."""
        for node in self._flow.nodes:
            operand = operators.magnified(node)
            before = [] if operand is None else small_values_before(self._flow, operand)
            if square := next(filter(operators.is_a_square, before), None):
                text = f"it squares {square.inputs[0].name!r}, and float16 holds the squares of 0.008 to 255 only"
                reason = self.kept.get(square) or Reason(Cause.RANGE, square, text)
                self._keep([*before, node], reason)
                if not node.is_op("Div", "Log"):
                    self._while_small(node.outputs[0], reason)

    def for_exponentials(self) -> None:
        """But for that of a softmax which is written out, and has had its maximum taken off."""
        for node in (node for node in self._flow.nodes if node.is_op("Exp") and floats(*node.inputs)):
            maker = node.inputs[0].producer
            taken_off = maker.inputs[1].producer if maker is not None and maker.is_op("Sub") else None
            if node.inputs[0].fact.marks & FED and not (taken_off is not None and taken_off.is_op("ReduceMax")):
                text = f"it overflows in float16 once {node.inputs[0].name!r} passes 11"
                self._while_large(node.outputs[0], Reason(Cause.RANGE, node, text))

    def for_logarithms(self) -> None:
        for node in (node for node in self._flow.nodes if node.is_op("Log") and floats(*node.inputs)):
            before = self._flow.upstream(node.inputs[0], lambda each: operators.keeps_small(each) or each.is_op("Sub"))
            text = f"it magnifies the elements of {node.inputs[0].name!r} that are near 0, and {self._type} loses those"
            self._keep([node, *_without_products(before)], self.kept.get(node) or Reason(Cause.RANGE, node, text))

    def for_long_sums(self, selections: Collection[Node]) -> None:
        """Over a dynamic axis, which is short in the runs."""
        for node in (node for node in self._flow.nodes if floats(*node.outputs)):
            is_reduction = node.is_op(*GROWING_SUMS, *INNER_SUMS) and operators.summed_count(node) is None
            is_long_product = self._flow.half == dtypes.FLOAT16 and operators.multiplies_along_a_dynamic_axis(node)
            if is_reduction or (is_long_product and node not in selections):
                self._for_long_sum(node)

    def _for_long_sum(self, node: Node) -> None:
        """One that probabilities weigh is a mean, however many there are."""

        def passes(maker: Node) -> bool:
            return not is_product(maker) and not maker.is_op(*BOUNDING, "Add")

        makers = (maker for value in floats(*node.inputs) for maker in self._flow.upstream(value, passes))
        is_weighted = any(maker.is_op("Softmax", "Hardmax", "OneHot") for maker in makers)
        reason = Reason(Cause.INNER_SUM, node, "it sums over a dynamic axis, which may be long")
        if not (is_weighted and is_product(node)):
            self._keep([node], reason)
        if not is_weighted and not node.is_op(*INNER_SUMS):
            self._while_growing(node.outputs[0], reason)

    def for_accumulators(self) -> None:
        for owner, body in (
            (node, body) for node in self._flow.nodes if node.is_op("Loop", "Scan") for body in node.bodies
        ):
            inputs, results = places.passed_ports(owner, body)
            for state, result in zip(inputs[: len(inputs) - owner.attr("num_scan_inputs", 0)], results):
                if floats(state.value):
                    self._for_state(owner, state.value, result.value)

    def _for_state(self, owner: Node, state: Value, result: Value) -> None:
        """Unless something squashes it at each turn, its roundings add up. The runs show that for a fixed count."""
        is_open_ended = not operators.has_fixed_turns(owner)

        def passes(node: Node) -> bool:
            return not node.is_op(*BOUNDING) and (is_open_ended or not is_product(node))

        after = set(filter(passes, self._flow.downstream(state, passes)))
        cycle = [node for node in self._flow.upstream(result, passes) if node in after]
        if any(node.is_op("Add", "Sub", "Sum", "Mul", "Div") or is_product(node) for node in cycle):
            reason = Reason(Cause.INNER_SUM, owner, f"the roundings of {state.name!r} would add up over its turns")
            self._keep([owner, *cycle], reason)
            is_a_sum = not any(node.is_op("Mul", "Div") or is_product(node) for node in cycle)
            (self._while_growing if is_open_ended and is_a_sum else self._while_large)(state, reason)


def _grows_with_a_size(node: Node) -> bool:
    """Whether its whole numbers count places, elements or turns."""
    makers = upstream(node.inputs, lambda value: value.fact.dtype not in dtypes.FLOATS, set(), _MOST_STEPS)
    counts_turns = any(value.is_input and value.scope.owner for each in (node, *makers) for value in each.inputs)
    return counts_turns or any(
        each.is_op("Range", "Shape", "Size", "NonZero", *GROWING_SUMS) for each in (node, *makers)
    )


def _without_products(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if not is_product(node)]


def _formulas(flow: Flow) -> set[Value]:
    """The values that are computed from nothing but constants, sizes and integers. An embedding is data."""
    found = {value for value in flow.values if not value.fact.marks & FED}
    for node in flow.nodes:
        operands = floats(*node.inputs)
        reads_a_table = any(map(is_weight, operands)) and (is_product(node) or node.is_op("Gather"))
        dequantizes = any(map(is_quantized, (node, *(maker for value in node.inputs for maker in value.inputs))))
        if found.issuperset(operands) and not (reads_a_table or dequantizes or node.bodies):
            found.update(floats(*node.outputs))
    return found
