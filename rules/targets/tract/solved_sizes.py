from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from functools import partial

from fixer.plugin import Context, Dim, Edit, Meaning, Model, ModelRule, Phase, Problem, Repair, algebra

from ...dimensions import declared_ports, fresh_name, input_dimensions, used_names
from ...plain_sizes import PlainSizes


class SolvedSizes(ModelRule):
    """tract cannot tell that two sizes are equal, so each is written in terms of the few that are free.

    An input's dimension that follows from others is declared so, and inner declarations lose their names. Each shape,
    bound and count is then computed from the inputs' shapes in one way. Decoders with a cache need this, and networks
    whose images are a multiple of their stride. All versions of tract need it.

        before: (int64[b, length] ids, int64[b, total] mask, float[b, past, 8] cache)
        after:  (int64[b, length] ids, int64[b, length+past] mask, float[b, past, 8] cache)

    Safety: safe. Where the model takes other sizes too, such as a height one below a multiple, onnxruntime still runs
    them, and the `needs` line says that the condition is tract's. Only the runs of the whole model check it.
    """

    name = "solved-sizes"
    target = "tract"
    is_workaround = True
    is_sweeping = True
    stage = "facts"
    order = Phase.OPERANDS

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        needs = [str(condition) for condition in context.solution.conditions if condition.certain]
        if model.solved_conditions is None and needs:
            left_out = set() if model.may_assume_sizes else context.solution.assumed
            names = {symbol: name for symbol, name in _solved_names(model, context).items() if symbol not in left_out}
            changes = ", ".join(f"{symbol} as {name}" for symbol, name in names.items())
            summary = f"declare {changes}" if names else f"rely on {', '.join(needs)}"
            repair = Repair(summary, partial(_declare, context, names), meaning=Meaning.WHOLE_MODEL)
            yield Problem("tract takes each dimension of the inputs to be free", repair)
        elif not any(node.made_by == self.name for node in model.nodes()):
            sizes = PlainSizes(model, context.solution.simplified)
            if sizes.has_work:
                repair = Repair("compute each from the inputs' shapes", sizes.write, meaning=Meaning.WHOLE_MODEL)
                yield Problem("tract cannot follow how the model computes its sizes", repair)


def _solved_names(model: Model, context: Context) -> dict[Dim, str]:
    """A formula for each dimension that is not free. A quotient, such as height/32, is given a name."""
    taken, quotients = used_names(model), dict[Dim, str]()

    def name_of(symbol: Dim) -> str:
        if symbol not in context.symbols.inputs and symbol not in quotients:
            quotients[symbol] = fresh_name(str(symbol).replace("floor", "").replace("/", "_by_"), taken)
        return quotients.get(symbol, str(symbol))

    # tract can tell a size from a sum or a multiple, and not from a product of two that it does not know.
    linear = {
        s: size
        for s, size in context.solution.multiples.items()
        if all(term.is_Atom for _, term in algebra.terms(size))
    }
    return {symbol: algebra.formula(size, name_of) for symbol, size in linear.items()}


def _declare(context: Context, names: Mapping[Dim, str], edit: Edit) -> None:
    model = edit.model
    model.solved_conditions = [condition for condition in context.solution.conditions if condition.certain]
    assumed = context.solution.assumed
    model.assumed_names = {name: str(symbol) for symbol, name in reversed(list(names.items())) if symbol in assumed}
    model.assumed_sizes = {symbol: context.solution.multiples[symbol] for symbol in assumed & names.keys()}
    model.assumed_conditions = {each: SolvedSizes.target for each in model.solved_conditions if each.left in assumed}
    edit.changes_facts = True
    inputs = {port for port, *_ in input_dimensions(model)}
    renamed = {str(symbol): name for symbol, name in names.items()}
    for port in declared_ports(model):
        assert port.info is not None
        declared = copy.deepcopy(port.info.type)
        for stated in declared.tensor_type.shape.dim:
            if stated.dim_param in renamed and (port in inputs or port in model.main.outputs):
                stated.dim_param = renamed[stated.dim_param]
            elif stated.dim_param in renamed:
                stated.ClearField("value")
        if declared != port.info.type:
            edit.declare(port, declared)
