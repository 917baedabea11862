from __future__ import annotations

from collections.abc import Iterator

from fixer.plugin import Context, Model, ModelRule, Phase, Problem, Repair

from ...dimensions import fresh_name, input_dimensions, leaders, rename, used_names
from .names import SYMBOL


class InputDimensionName(ModelRule):
    """A dynamic dimension of an input has no name, one that tract cannot parse, or a second name for one size.

    tract needs a symbol for each such dimension, and reads a name as an expression. Dimensions that the graph
    holds equal get the same name. All versions of tract need this.

        before: (float[?, "sequence length"] x)
        after:  (float[x_dim0, sequence_length] x)

    Safety: safe. The model accepts all that it did.
    """

    name = "input-dimension-name"
    target = "tract"
    is_workaround = True
    stage = "facts"
    order = Phase.SPECIFIC
    cures = ("Source node without a determined fact", "Impossible to unify Sym(")

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        dims = [each for each in input_dimensions(model) if each[2].dim_param not in model.assumed_names]
        leader, taken = leaders(context, ("==",)), used_names(model)
        chosen = {leader[s]: stated.dim_param for _, _, stated, s in dims[::-1] if SYMBOL.fullmatch(stated.dim_param)}
        wrong = [(port, axis, stated, s) for port, axis, stated, s in dims if stated.dim_param != chosen.get(leader[s])]
        if not wrong:
            return
        for port, axis, stated, symbol in wrong:
            if leader[symbol] not in chosen:
                has_words = any(letter.isascii() and letter.isalpha() for letter in stated.dim_param)
                wish = stated.dim_param if has_words else f"{port.value.name}_dim{axis}"
                chosen[leader[symbol]] = fresh_name(wish, taken)
        names = {symbol: chosen[leader[symbol]] for *_, symbol in wrong}
        old = {stated.dim_param for _, _, stated, _ in wrong} - {""}
        port, axis, stated, symbol = wrong[0]
        why = f"for the size {names[symbol]!r}" if SYMBOL.fullmatch(stated.dim_param) else "which tract cannot parse"
        found = f"the name {stated.dim_param!r}, {why}" if stated.dim_param else "no name"
        repair = Repair(
            f"name the dynamic dimensions {', '.join(dict.fromkeys(names.values()))}",
            lambda edit: rename(edit, names, lambda stated: stated.dim_param in old),
        )
        yield Problem(f"axis {axis} of the input has {found}", repair, subject=port.value.name)
