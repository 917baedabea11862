from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from fixer.plugin import FAULTY, Context, Edit, Meaning, Model, ModelRule, Node, Phase, Problem, Repair, Value, dtypes

_NEAREST_NODES = 500


class OutputType(ModelRule):
    """The repair of a type would give an output another type than the one that callers bind to.

    The output is cast to its declared type, if that can hold the result. Otherwise the declaration is corrected, and
    the closing lines say so.

        before: (int64 x) => (int64 y) { y = Ceil(Div(x, 4.0)) }
        after:  y = Cast<to = int64>(Ceil(Div(Cast<to = float>(x), 4.0)))

    Safety: safe. No fraction is cut off.
    """

    name = "output-type"
    stage = "facts"
    order = Phase.OPERANDS

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for port in model.main.outputs:
            value, declared = port.value, port.info.type.tensor_type.elem_type if port.info else 0
            node, found = value.producer, value.fact.dtype
            if (
                node is None
                or found == declared
                or not {found, declared} <= dtypes.NUMBERS
                or value.fact.marks & FAULTY
            ):
                continue
            if _can_hold(declared, node, found) and _has_type_of_a_repair(value, declared):
                cast = partial(_cast, node, value, declared)
                repair = Repair(f"cast it to {dtypes.name(declared)}", cast, meaning=Meaning.EXACT)
                message = f"{value.name!r} is declared {dtypes.name(declared)}, and is computed in {dtypes.name(found)}"
                yield Problem(message, repair, node=node)
                return


def _can_hold(declared: int, node: Node, found: int) -> bool:
    is_whole = found in dtypes.FLOATS and node.is_op("Floor", "Ceil", "Round", "Sign")
    is_roomy = declared in (dtypes.INT32, dtypes.INT64)
    return declared in dtypes.FLOATS or dtypes.holds(declared, found) or (is_whole and is_roomy)


def _has_type_of_a_repair(output: Value, declared: int) -> bool:
    """A Cast that a converter declared in that type, and that stays as its author wrote it, counts too."""
    nodes = [output.producer]
    for node in nodes:
        if node is not None and (
            node.was_mistyped or (node.is_op("Cast") and (node.made_by or _is_kept(node, output, declared)))
        ):
            return True
        if node is not None and not node.is_op("Cast") and len(nodes) < _NEAREST_NODES:
            alike = (value.producer for value in node.inputs if value.fact.dtype == output.fact.dtype)
            nodes += [source for source in alike if source not in nodes]
    return False


def _is_kept(cast: Node, output: Value, declared: int) -> bool:
    stated = {info.type.tensor_type.elem_type for info in cast.outputs[0].claims}
    return cast.outputs[0] is not output and cast.inputs[0].fact.dtype == declared and declared in stated


def _cast(node: Node, value: Value, dtype: int, edit: Edit) -> None:
    index, readers = node.outputs.index(value), value.readers
    edit.cast_output(node, index, dtype)
    edit.redirect(value, node.outputs[index], readers)
