from __future__ import annotations

from fixer.plugin import Context, Meaning, Node, Phase, Problem, Repair, Rule


class UnknownGroup(Rule):
    """The `group` of a convolution is -1 or 0, which an exporter writes where it does not know the channels.

        before: y = Conv<group = -1>(x[N, 6, H, W], w[6, 1, 3, 3])
        after:  y = Conv<group = 6>(x, w)

    Safety: safe. The channels and the weight allow one number. For a ConvTranspose the bias must tell it.
    """

    name = "unknown-group"
    order = Phase.VERSIONS
    operators = ("Conv", "ConvInteger", "QLinearConv", "ConvTranspose")
    faults = ("form",)

    def match(self, node: Node, context: Context) -> Problem | None:
        group, weight = node.attr("group"), node.input("W") or node.input("w")
        shape = weight and weight.fact.static_shape
        if not isinstance(group, int) or group > 0 or not shape or len(shape) < 3 or not shape[1]:
            return None
        if node.op == "ConvTranspose":
            channels = (bias := node.input("B")) and bias.fact.size
        else:
            channels = (
                (node.inputs[0].fact.shape or (None, None))[1:2][0] if node.inputs[0].fact.rank == len(shape) else None
            )
        if not isinstance(channels, int) or not channels or channels % shape[1] or shape[0] % (channels // shape[1]):
            return None
        count = channels // shape[1]
        repair = Repair(
            f"set it to {count}", lambda edit: edit.set_attr(node, "group", count), meaning=Meaning.WHOLE_MODEL
        )
        return Problem(f"its group is {group}, and only {count} fits its channels", repair)
