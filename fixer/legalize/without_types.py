"""Changes a type along the whole graph, for `--without int64`, wherever the spec and the values allow."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from ..graph import dtypes
from ..graph.edit import Edit
from ..graph.facts import Range
from ..graph.view import Model, Node, Port, Value
from ..inference import extremes, narrow_integers
from ..options import Options
from ..retyping import places
from ..retyping.retyper import Retyper
from ..rewriter.banned_types import banned_types
from ..rewriter.context import Context
from ..rewriter.rule import Meaning, ModelRule, Phase, Problem, Repair
from ..text import counted
from .misfits import Misfits, casts_integers_to

# Bools and narrow integers wrap around, or carry a scale, so only these keep their meaning in a wider type.
_MOVING_OR_COMPARING = (*extremes.MOVING, *extremes.ORDERINGS, "Equal", "Min", "Max", "Clip", "ConstantOfShape")
_WIDE = (dtypes.INT64, dtypes.UINT64, *dtypes.FLOATS)


class WithoutTypes(ModelRule):
    name = "without"
    stage = "facts"
    order = Phase.SPECIFIC
    is_lowering = True

    def __init__(self, options: Options, ordinary: Mapping[str, Range]) -> None:
        """`ordinary` is what each input holds in ordinary use."""
        self._options, self._ordinary = options, ordinary

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for old, new in sorted(banned_types(self._options).items()):
            misfits = Misfits(model, old, new, {} if context.unsafe else self._ordinary, is_unsafe=context.unsafe)
            cause = f"the model must do without {dtypes.name(old)}"
            if misfit := misfits.at_the_interface():
                yield Problem(f"{cause}, and {misfit.reason}", advice=misfit.advice, node=misfit.node)
                continue
            nodes, ports = _Due(model, old, new, misfits).nodes(), _ports(model, old)
            if nodes or ports:
                summary = f"compute {counted(len(nodes), 'node')} in {dtypes.name(new)}"
                repair = Repair(summary, partial(_convert, nodes, ports, old, new), meaning=Meaning.WHOLE_MODEL)
                yield Problem(cause, repair)
                return
            if first := next(iter(misfits.by_node.values()), None):
                kept = counted(len(misfits.by_node), "node")
                message = f"{dtypes.name(old)} stays in {kept}, as {first.reason}"
                yield Problem(message, advice=first.advice, note=not self._options.strict, node=first.node)


def _ports(model: Model, old: int) -> list[Port]:
    ports = (*model.main.inputs, *model.main.outputs)
    return [port for port in ports if places.is_of(port.value, old) and not (port.value.is_input and port.value.weight)]


def _convert(nodes: Sequence[Node], ports: Sequence[Port], old: int, new: int, edit: Edit) -> None:
    rounding = [node for node in nodes if old == dtypes.DOUBLE and casts_integers_to(node, old)]
    Retyper(edit, new, must_go=True).nodes(set(nodes), old, ports)
    for node in nodes if new in dtypes.INTEGERS and old in _WIDE else rounding:
        node.is_narrowed = True


class _Due:
    """Finds the nodes that change their type."""

    def __init__(self, model: Model, old: int, new: int, misfits: Misfits) -> None:
        self._main, self._old, self._new, self._misfits = model.main, old, new, misfits
        self._sizes = narrow_integers.serving_as_sizes(model.main) if old == dtypes.INT64 else set()

    def nodes(self) -> list[Node]:
        nodes = self._main.nested_nodes()
        return [node for node in nodes if self._computes(node) or self._makes_old_type(node)]

    def _may_change(self, node: Node) -> bool:
        is_exact = self._old in _WIDE or node.is_op(*_MOVING_OR_COMPARING, "If", "Loop", "Scan")
        is_for_sizes = self._sizes.issuperset(value for value in node.outputs if value)
        return is_exact and not (node.fault or is_for_sizes or node in self._misfits.by_node)

    def _computes(self, node: Node) -> bool:
        if not self._may_change(node):
            return False
        operands = places.operands(node, self._old, self._new)
        # The bounds of a Slice are sizes.
        is_sliced = not node.is_op("Slice") or 0 in operands
        return (bool(operands) and is_sliced) or bool(node.bodies and places.results(node, self._old, self._new))

    def _takes(self, reader: Node, value: Value) -> bool:
        indices = [index for index, each in enumerate(reader.inputs) if each is value]
        operands = places.operands(reader, self._old, self._new) if self._computes(reader) else []
        return any(index in operands or places.takes_any_type(reader, index) for index in indices)

    def _makes_old_type(self, node: Node) -> bool:
        """Whether it is told to give the old type, and a reader could take the new one."""
        if not places.type_attributes(node, self._old, self._new) or not self._may_change(node):
            return False
        output = node.outputs[0]
        owner = output.scope.owner
        is_returned = bool(output.exports) and (owner is None or self._computes(owner))
        return is_returned or any(self._takes(reader, output) for reader in output.readers)
