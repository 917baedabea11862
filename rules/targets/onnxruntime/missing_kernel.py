from __future__ import annotations

from fixer.plugin import Context, Node, Phase, Problem, Repair, Rule, convert, dtypes, schemas

from ...casting import WIDER, tied_inputs
from .kernels import Kernels, lacks_kernel


class MissingKernel(Rule):
    """The node is valid, and a target has no kernel for its type or its opset.

    The node runs in a wider type that holds its values. For onnxruntime it may also be converted to an opset that
    has a kernel; its kernels are learnt from the installed release.

        before: y = Where(c, a: bool, b: bool)
        after:  y = Cast<to = bool>(Where(c, Cast<to = uint8>(a), Cast<to = uint8>(b)))

    Safety: safe. `double-as-float` covers the case that loses precision.
    """

    name = "missing-kernel"
    target = "onnxruntime"
    order = Phase.SEARCH
    faults = (None,)
    cures = ("Could not find an implementation for",)

    def match(self, node: Node, context: Context) -> Problem | None:
        kernels = context.abilities(self.target)
        if kernels is None or node.read_as or kernels.runs(node) or _runs_wider(node, kernels):
            return None
        later = (s for s in schemas.history(node.op, node.domain) if s.since > node.opset and not s.deprecated)
        opset = next((schema.since for schema in later if kernels.lists(node, schema)), 0)
        if not opset or context.opset_obstacle(opset, node.domain):
            return None
        repair = Repair(f"convert it to opset {opset}", lambda edit: convert.lift(edit, node, opset))
        return Problem(lacks_kernel(node), repair)


def _runs_wider(node: Node, kernels: Kernels) -> bool:
    """Two Casts are a smaller change than another opset."""
    types = [value.fact.dtype if value else 0 for value in node.inputs]
    tied = tied_inputs(node, 0) if types else []
    return any(
        kernels.runs(node, [wide if index in tied else own for index, own in enumerate(types)])
        for wide in (WIDER if tied and node.schema else ())
        if dtypes.holds(wide, types[0])
        and (wide in dtypes.FLOATS) == (types[0] in dtypes.FLOATS)
        and node.schema
        and wide in node.schema.input(0).dtypes
    )
