"""If, Loop and Scan."""

from __future__ import annotations

from fixer.plugin import Builder, Node, Scope, Value, known, lowering, require

from ..unrolling import unrolled_loop, unrolled_scan

# A branch that holds one of these may stop on the inputs that its condition keeps from it.
_MAY_STOP = ("Gather", "Scatter", "Div", "Mod", "Loop", "Sequence", "Optional", "TopK", "Random", "OneHot")


@lowering("If")
def constant_if(op: Builder, node: Node) -> list[Value]:
    """An If that always takes the same branch is replaced by that branch.

    Exporters write such an If for `squeeze`, `diagonal` and checks of a rank.

    example: (float[n,4] x) => (y) <bool c = {1}> { y = If(c) <then_branch = t () => (a) { a = Neg(x) }, else_branch
        = e () => (b) { b = Abs(x) }> }
    """
    return op.inline(known(next((body for body in node.bodies if body.guard == 1), None), "its condition"), [])


def _always_runs(body: Scope) -> bool:
    for node in (node for scope in body.nested() for node in scope):
        is_plain = all(v.constant is not None or v.dtype is None or v.dtype.kind == "f" for v in node.inputs[1:])
        if node.conditions or node.fault or node.schema is None or (node.op.startswith(_MAY_STOP) and not is_plain):
            return False
    return True


@lowering("If")
def both_branches(op: Builder, node: Node) -> list[Value]:
    """Both branches of an If are computed and a Where chooses, if they give equal shapes and neither can stop.

    example: (float[n,4] x, bool c) => (y) { y = If(c) <then_branch = t () => (a) { a = Neg(x) }, else_branch = e ()
        => (b) { b = Abs(x) }> }
    """
    branches = node.attrs["then_branch"], node.attrs["else_branch"]
    require(all(map(_always_runs, branches)), "a branch may stop on some inputs")
    pairs = list(zip(*(op.inline(branch, []) for branch in branches)))
    require(all(op.shape(left) == op.shape(right) for left, right in pairs), "its branches give other shapes")
    return [op.Where(op.reshape(node.inputs[0], []), left, right) for left, right in pairs]


@lowering("Loop Scan", recurses=True)
def unrolled_turns(op: Builder, node: Node) -> list[Value]:
    """A Loop or Scan with a constant count becomes that many copies of its body.

    example: (float[3,4] x, float[4] start) => (last, y) { last, y = Scan<num_scan_inputs = 1, body = b (float[4] s,
        float[4] item) => (r, each) { r = Add(s, item) each = Neg(r) }>(start, x) }
    """
    return unrolled_loop(op, node) if node.op == "Loop" else unrolled_scan(op, node)
