"""Finds the nodes whose values a narrower type would not hold in ordinary use."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from ..graph import dtypes
from ..graph.dtypes import Array
from ..graph.facts import Range
from ..graph.view import Model, Node, Value
from ..inference import extremes, ranges
from ..inference.narrow_integers import Source, Walk, name_of
from ..judge.inputs.ports import InputPort
from ..retyping import constants, places
from ..retyping.retyper import comparison_at_the_end

_LENGTH = 1 << 15
_ELEMENTS = 1 << 24
_TIMESTAMP = 2_000_000_000
_PAST_THE_GIVEN = 4
_COUNTED = re.compile(r"(^|[^a-z])ids?($|[^a-z])|token|len|pos|ind|idx|label|type|count|num|size|shape|step|offset")
_EXACT_IN_FLOAT = 1 << 24
_OR_EQUAL_FROM = 12


def in_ordinary_use(ports: Iterable[InputPort]) -> dict[str, Range]:
    """What integer inputs hold. It is a guess, past which a needs line still states what is exact."""
    return {port.name: _in_ordinary_use(port) for port in ports if port.is_integer}


def _in_ordinary_use(port: InputPort) -> Range:
    uses, stated, own = port.uses, port.stated, ranges.of_type(port.tensor.dtype)
    if stated is not None and not port.is_only_spanned:
        return stated
    if uses.is_mask or port.is_named_mask:
        return Range(0, 1)
    if stated is not None:
        most = min(_PAST_THE_GIVEN * stated.magnitude, _TIMESTAMP)
        return ranges.hull([stated, Range(0, most)])
    if uses.tables or uses.role or uses.decides_a_size or _COUNTED.search(port.name.lower()):
        return Range(0, min(_LENGTH, own.high))
    is_wide = port.tensor.dtype in (dtypes.INT32, dtypes.INT64, dtypes.UINT64)
    return Range(max(own.low, -_LENGTH), _TIMESTAMP) if is_wide else own


def casts_integers_to(node: Node, dtype: int) -> bool:
    is_a_cast = node.is_op("Cast", "CastLike")
    return is_a_cast and node.inputs[0].fact.dtype in dtypes.INTEGERS and node.outputs[0].fact.dtype == dtype


@dataclass(frozen=True)
class Misfit:
    node: Node | None
    reason: str
    advice: str
    is_by_an_input: bool = False
    """By one that is itself narrowed, and of which the user may know more."""


class Misfits:
    """`is_unsafe` leaves only those that constants cause."""

    def __init__(self, model: Model, old: int, new: int, ordinary: Mapping[str, Range], *, is_unsafe: bool) -> None:
        self._model, self._old, self._new, self._ordinary, self._is_unsafe = model, old, new, ordinary, is_unsafe
        self.by_node: dict[Node, Misfit] = {}
        self._outputs: list[Misfit] = []
        if dtypes.holds(new, old):
            return
        self._walk = Walk(model, self._assumed)
        if new in dtypes.INTEGERS:
            self._among_integers()
        else:
            self._among_floats()

    def at_the_interface(self) -> Misfit | None:
        """What no node can mend by keeping its type."""
        by_inputs = (misfit for misfit in self.by_node.values() if misfit.is_by_an_input)
        return next(by_inputs, None) or next(iter(self._outputs), None)

    def _assumed(self, source: Source) -> Range:
        if self._is_unsafe:
            return Range(0, 1)
        if isinstance(source, Value):
            return self._ordinary.get(source.name, Range(0, _LENGTH)) if source.is_input else Range(0, _LENGTH)
        return Range(0, _LENGTH if source.is_Symbol else _ELEMENTS)

    def _nodes(self) -> Iterator[Node]:
        return (node for node in self._walk.nodes if node.scope.root is self._model.main)

    def _among_integers(self) -> None:
        limits, name = ranges.of_type(self._new), dtypes.name(self._new)
        for node in self._nodes():
            values = [value for value in self._walk.computed_with(node) if places.is_of(value, self._old)]
            unfit = [value for value in values if not ranges.holds(limits, self._walk.peak(node, value))]
            if unfit and (places.operands(node, self._old, self._new) or places.results(node, self._old, self._new)):
                self.by_node[node] = self._outgrown(node, unfit[0])
            elif self._compares_inexactly(node):
                self.by_node[node] = self._of_a_constant(node)
        for value in (port.value for port in self._model.main.outputs if places.is_of(port.value, self._old)):
            if not ranges.holds(limits, self._walk.range(value)):
                misfit = self._outgrown(value.producer, value)
                reason = f"its output {value.name!r} may hold numbers that {name} cannot"
                self._outputs.append(Misfit(value.producer, reason, misfit.advice))

    def _compares_inexactly(self, node: Node) -> bool:
        """With a bound past the narrower type, which a number at that type's end would tie with."""
        for index, value in enumerate(node.inputs if node.is_op(*extremes.ORDERINGS) else ()):
            array = value.constant if places.is_of(value, self._old) else None
            if array is not None and (constants.too_large(array, self._new) & ~extremes.is_at_an_end(array)).any():
                op = comparison_at_the_end(node, index, self._new)
                return op is None or (op != node.op and node.opset < _OR_EQUAL_FROM)
        return False

    def _outgrown(self, node: Node | None, value: Value) -> Misfit:
        sources = self._walk.sources_of(value)
        if not sources or (value.constant is not None):
            return self._of_a_constant(node)
        inputs = [each for each in sources if isinstance(each, Value) and each.is_input and not each.scope.owner]
        names = ", ".join(repr(name_of(each)) for each in (inputs or sources)[:3])
        reason = f"{value.name!r} may outgrow {dtypes.name(self._new)} on ordinary values of {names}"
        stating = f"state what it holds, as in --range {inputs[0].name}=0:1000" if inputs else "fix its size with --pin"
        is_by_an_input = any(each.fact.dtype == self._old for each in inputs)
        return Misfit(node, reason, f"{stating}; or pass --unsafe, and keep to the needs line", is_by_an_input)

    def _of_a_constant(self, node: Node | None) -> Misfit:
        reason = f"it has a constant that {dtypes.name(self._new)} cannot hold"
        return Misfit(node, reason, "export it in another way, or allow the type")

    def _among_floats(self) -> None:
        """What follows a misfit may not fit either."""
        tainted: dict[Value, Misfit] = {}
        for node in self._nodes():
            results = [port.value for body in node.bodies for port in body.outputs]
            misfit = next(filter(None, map(tainted.get, (*node.inputs, *results))), None) or self._float_misfit(node)
            if misfit is not None and not node.is_op("Constant"):
                self.by_node[node] = misfit
                tainted |= {value: misfit for value in node.outputs if places.is_of(value, self._old)}

    def _float_misfit(self, node: Node) -> Misfit | None:
        if casts_integers_to(node, self._old):
            if self._walk.range(node.inputs[0]).magnitude <= _EXACT_IN_FLOAT:
                return None
            reason = f"{dtypes.name(self._new)} would round the integers of {node.inputs[0].name!r} above 2^24"
            return Misfit(node, reason, "state what the inputs hold, with --range; or pass --unsafe")
        overflows = any(places.is_of(value, self._old) for value in node.outputs) and extremes.adds_two_masks(node)
        is_fitting = not overflows and all(self._keeps_its_role(*each) for each in self._constants_of(node, self._old))
        return None if is_fitting else self._of_a_constant(node)

    def _constants_of(self, node: Node, dtype: int) -> Iterator[tuple[Value, Array, bool]]:
        """Those of this type, each with the value that holds it and whether it is a bound."""
        yield from ((node.outputs[0], array, False) for array in constants.in_attributes(node, dtype).values())
        for index in places.operands(node, dtype, self._new):
            if (array := constants.stored(node.inputs[index])) is not None:
                yield node.inputs[index], array, extremes.is_a_bound(node, index)

    @cached_property
    def _has_levels(self) -> bool:
        """Whether masks have unlike huge numbers of one sign, which would meet at the end of the narrower type."""
        found = (
            each
            for node in self._nodes()
            for dtype in (self._old, self._new)
            for each in self._constants_of(node, dtype)
        )
        fills = (array for _, array, is_a_bound in found if not is_a_bound)
        huge = {number for array in fills for number in extremes.huge_numbers(array)}
        return len(huge) > len({number > 0 for number in huge})

    def _keeps_its_role(self, value: Value, array: Array, is_a_bound: bool) -> bool:
        is_too_large = constants.too_large(array, self._new).any() and not is_a_bound
        if is_too_large and (self._has_levels or not extremes.is_only_compared(value)):
            return False
        return not constants.too_small(array, self._new).any() or extremes.is_a_floor(value)
