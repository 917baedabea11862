"""What the runs did not reach: other sizes of a dynamic dimension, and branches."""

from __future__ import annotations

from collections.abc import Iterator

from ..graph.facts import FED
from ..graph.view import Node
from ..judge.claims import RUNS
from ..judge.evidence import Evidence, Seen, place_of
from ..running.candidate import Candidate
from ..sizes import algebra, samples
from ..sizes.algebra import Expr
from ..sizes.conditions import Condition

_ADVICE = "pin that size with --pin, or free it with --unsafe"


def of_sizes(candidate: Candidate) -> Iterator[Evidence]:
    forced: set[Expr] = set()
    for condition, node in candidate.outcome.context.conditions.items():
        is_due = condition.certain and condition.on_inputs and condition.forces_size
        if is_due and not condition.symbols <= forced and _leaves_one_size(condition):
            forced |= condition.symbols
            names = " and ".join(sorted(map(str, condition.symbols)))
            message = f"{names} is declared dynamic, and this node needs {condition.brief}"
            yield Evidence(RUNS, Seen.ONE_SIZE, message, advice=_ADVICE, place=node.place)
    for blamed, message in (
        _ran_at_one_size(candidate, forced) if candidate.options.verify == "run" and candidate.samples else ()
    ):
        yield Evidence(RUNS, Seen.ONE_SIZE, message, advice=_ADVICE, place=place_of(blamed))


def of_branches(candidate: Candidate) -> Iterator[Evidence]:
    """For each If of the main graph that the inputs' values decide."""
    conditions = {
        node.inputs[0].name: node
        for node in candidate.model.main
        if node.is_op("If") and node.inputs[0].fact.marks & FED and node.inputs[0].fact.value is None
    }
    runs = candidate.own_runs
    feeds = [sample.feeds for index, sample in enumerate(candidate.samples) if runs.outputs(index) is not None]
    found = candidate.executor.evaluate(candidate.region.part(conditions), feeds) if conditions else []
    for place, node in enumerate(conditions.values()):
        taken = {bool(outputs[place].all()) for outputs in found if outputs}
        if len(taken) == 1:
            branch = "else" if taken.pop() else "then"
            message = f"no input took the {branch} branch of If {node.place[0]!r}, so that branch was not compared"
            is_stated = candidate.options.ranges or any(sample.given for sample in candidate.samples)
            yield Evidence(
                RUNS,
                Seen.REMARK if is_stated else Seen.BRANCH_NOT_TAKEN,
                message,
                advice="pass --inputs that take it",
                place=node.place,
            )


def _due(candidate: Candidate) -> list[int]:
    return [index for index, sample in enumerate(candidate.samples) if sample.must_run]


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
