from __future__ import annotations

from functools import partial

import onnx

from fixer.plugin import Context, Edit, Node, Problem, Repair, Rule, Scope


class ConstantIf(Rule):
    """An If always takes the same branch, and tract wants both branches to give the same types and shapes.

    Exporters write such an If for `squeeze`, `diagonal` and checks of a rank. All versions of tract need this.

        before: y = If(Equal(Shape(x[n, 1])[1], 1)) <then: Squeeze(x, {1}), else: Identity(x)>
        after:  y = Squeeze(x, {1})

    Safety: safe. The other branch could never run.
    """

    name = "constant-if"
    target = "tract"
    operators = ("If",)
    faults = (None,)
    cures = ("self.then_body.output_fact(i)?.without_value() == self.else_body",)

    def match(self, node: Node, context: Context) -> Problem | None:
        taken = next((body for body in node.bodies if body.guard == 1), None)
        if taken is None or not all(isinstance(value.weight, onnx.TensorProto) for value in taken.weights):
            return None
        repair = Repair(f"put its {taken.title} in its place", partial(_inline, node=node, body=taken))
        return Problem("its condition is the same in every run", repair)


def _inline(edit: Edit, node: Node, body: Scope) -> None:
    outer = node.scope
    edit.touch(node)
    for value in list(body.definitions()):
        # Sibling branches and later nodes may use the same names.
        if outer.root.names[value.name] > 1:
            edit.rename(value)
        value.scope = outer
    for weight in body.weights:
        if not weight.removed:
            edit.merge(weight, edit.add("Constant", value=weight.weight))
    for inner in list(body):
        edit.touch(inner)
        body.unlink(inner)
        if outer.root.names[inner.name] > 1 and inner.name:
            inner.name = outer.fresh_name(inner.name)
        for nested in inner.bodies:
            nested.parent = outer
        edit.place(inner)
    outer.annotations += [port for port in body.annotations if not port.value.exports and port.value.scope is outer]
    for port in body.outputs:
        port.value.claims = ()
    edit.replace(node, *(port.value for port in body.outputs))
