"""What `--strict` also refuses: a result about which too little is known."""

from __future__ import annotations

from collections.abc import Iterator

from ..graph.view import Node
from ..sizes import algebra, samples
from ..sizes.algebra import Expr
from ..sizes.conditions import Condition
from . import compare
from .candidate import Candidate
from .log import Log

_ADVICE = "pin that size with --pin, or free it with --unsafe"


def verify(candidate: Candidate, log: Log, *, checking: bool) -> None:
    forced = _refuse_forced_sizes(candidate, log)
    for node, message in _ran_at_one_size(candidate, forced) if log.has_run else ():
        log.refuse("strict", message, _ADVICE, node)
    if checking:
        for name, status in log.targets.items():
            if status.outcome == "not tried":
                log.refuse("strict", f"the model was not loaded in {name}", "install it, or leave --strict out")
        return
    if log.unchecked_rewrites:
        log.refuse("strict", "a rewrite could not be checked", "give its rule a meaning, or pass --ignore for it")
    if not log.has_run:
        log.refuse("strict", "the model was not run", "pass --inputs, with --verify run and an installed runtime")
        return
    runs = candidate.own_runs
    outputs = [output for index in _due(candidate) for output in runs.outputs(index) or ()]
    if not compare.shows_something(outputs):
        node = candidate.outputs[0].producer
        log.refuse("strict", "every output is empty, NaN or infinite", "pass --inputs on which it gives numbers", node)


def _due(candidate: Candidate) -> list[int]:
    return [index for index, sample in enumerate(candidate.samples) if sample.must_run]


def _refuse_forced_sizes(candidate: Candidate, log: Log) -> set[Expr]:
    """Returns the dimensions that the graph holds to one size."""
    forced: set[Expr] = set()
    for condition, node in candidate.outcome.context.conditions.items():
        is_due = condition.certain and condition.on_inputs and condition.forces_size
        if is_due and not condition.symbols <= forced and _leaves_one_size(condition):
            forced |= condition.symbols
            names = " and ".join(sorted(map(str, condition.symbols)))
            log.refuse("strict", f"{names} is declared dynamic, and this node needs {condition.brief}", _ADVICE, node)
    return forced


def _leaves_one_size(condition: Condition) -> bool:
    symbols = sorted(condition.symbols, key=str)
    if len(symbols) > 1 and len(algebra.terms(condition.left)) == 1:
        # A product that must equal a number.
        return True
    found = (samples.choose(samples.spread(symbols, size), [condition]) for size in (1, 2, 9, 200))
    meant = (sizes for sizes in found if sizes and (condition.relation == "==" or 1 not in sizes.values()))
    return len({tuple(sizes.values()) for sizes in meant}) < 2


def _ran_at_one_size(candidate: Candidate, forced: set[Expr]) -> Iterator[tuple[Node | None, str]]:
    runs = candidate.own_runs
    ran = [candidate.samples[index] for index in _due(candidate) if runs.outputs(index) is not None]
    errors = {candidate.samples[index]: error for index in _due(candidate) if (error := runs.error(index))}
    for symbol in candidate.outcome.symbols.inputs:
        worked = {sample.sizes.get(symbol) for sample in ran}
        error = next((error for sample, error in errors.items() if sample.sizes.get(symbol) not in worked), None)
        if symbol not in forced and len(worked) == 1 and error is not None:
            node = candidate.node_named(runs.runtime.complaint(error).node)
            yield node, f"{symbol} is declared dynamic, and the model ran only where it is {worked.pop()}"
