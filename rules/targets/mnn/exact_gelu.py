from __future__ import annotations

from fixer.plugin import Context, Edit, Node, Problem, Repair, Rule, Value


class ExactGelu(Rule):
    """MNN's converter takes PyTorch's formula of a Gelu for the one with Tanh, which is off by 5e-4.

    It does not recognize the product in another order.

        before: y = Mul(Mul(x, Add(Erf(Div(x, 1.414)), 1)), 0.5)
        after:  y = Mul(x, Mul(Add(Erf(Div(x, 1.414)), 1), 0.5))

    Safety: safe. Halving is exact, so only a product that overflowed is different.
    """

    name = "exact-gelu"
    target = "mnn"
    operators = ("Mul",)
    faults = (None,)

    def match(self, node: Node, context: Context) -> Problem | None:
        for product, half in (node.inputs, node.inputs[::-1]):
            inner = product.producer
            if inner is None or not inner.is_op("Mul") or half.constant is None or (half.constant != 0.5).any():
                continue
            for x, gate in (inner.inputs, inner.inputs[::-1]):
                if _is_gate(gate) and x.constant is None:
                    return _problem(node, x, gate, half)
        return None


def _is_gate(value: Value) -> bool:
    total = value.producer
    terms = (each.producer for each in total.inputs) if total is not None and total.is_op("Add") else ()
    return any(term is not None and term.is_op("Erf") for term in terms)


def _problem(node: Node, x: Value, gate: Value, half: Value) -> Problem:
    def reorder(edit: Edit) -> None:
        edit.replace(node, edit.add("Mul", x, edit.add("Mul", gate, half)))

    return Problem("MNN would approximate this Gelu", Repair("multiply in another order", reorder))
