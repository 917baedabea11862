from __future__ import annotations

import copy
from collections.abc import Iterator
from functools import partial

from fixer.plugin import Context, Dim, Edit, Model, ModelRule, Phase, Port, Problem, Repair, algebra, declared_text

from ...dimensions import declared_ports
from .names import SYMBOL, is_ignored


class InnerDimensionName(ModelRule):
    """An inner value or an output has its own name for a size, which tract takes for another size.

    Exporters invent names such as `MatMuly_dim_2`. The name becomes the input's name for that size, or the number,
    or `unk__N`, which tract reads as unknown. All versions need this for inner values, and those before 0.23 for
    outputs too.

        before: (float[batch, 4] x) => (float[Reluy_dim_0, 4] y)
        after:  (float[batch, 4] x) => (float[batch, 4] y)

    Safety: safe. Only declarations change.
    """

    name = "inner-dimension-name"
    target = "tract"
    is_workaround = True
    stage = "facts"
    order = Phase.OPSET
    cures = ("Impossible to unify Sym(",)

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for port in list(declared_ports(model)):
            value = port.value
            if port.info is None or (value.is_input and value.scope is model.main):
                continue
            claims = port.info.type.tensor_type.shape.dim
            is_known = value.fact.rank == len(claims) and len(value.scope.visits) < 2
            dims = list(value.fact.shape or ()) if is_known else [None] * len(claims)
            axes = [
                axis for axis, stated in enumerate(claims) if _misleads(stated.dim_param, dims[axis], port, context)
            ]
            if not axes:
                continue
            declared = copy.deepcopy(port.info.type)
            for axis in axes:
                stated, dim = declared.tensor_type.shape.dim[axis], dims[axis]
                stated.ClearField("value")
                if isinstance(dim, int):
                    stated.dim_value = dim
                elif dim is not None and (name := context.claims.name_of(dim)):
                    stated.dim_param = name
            repair = Repair(f"declare {declared_text(declared)}", partial(Edit.declare, port=port, declared=declared))
            message = f"tract takes {claims[axes[0]].dim_param!r} for a size of its own"
            yield Problem(message, repair, scope=value.scope, subject=value.name)


def _misleads(name: str, dim: Dim | None, port: Port, context: Context) -> bool:
    named = context.symbols.named
    if is_ignored(name) or (name in named and named[name] == dim):
        return False
    if not set(SYMBOL.findall(name)) <= set(named):
        return True
    if port.value.exports and name in named:
        return False
    # tract arrives at the same sum of products, but has its own forms for a quotient or a bound.
    if dim is None or isinstance(dim, int) or name in named:
        return True
    return not (dim.is_Add or dim.is_Mul) or dim.has(algebra.FloorDiv, algebra.Min, algebra.Max)
