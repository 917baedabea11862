"""Runs the rules on a model until nothing more changes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from .. import limits
from ..errors import LimitError
from ..graph import convert
from ..graph.view import Model, Node
from ..inference.symbols import Symbols
from ..inference.walker import Inference
from ..options import Options
from ..results import Finding
from ..runtimes.worker import Workers
from ..sizes.conditions import Condition, strongest
from .context import Context
from .functions import Copies
from .repairs import Ledger, guarded
from .rule import BaseRule, ModelRule, Problem, Repair, Rule
from .sweep import Sweep


@dataclass(frozen=True)
class Outcome:
    """The view holds the facts of a sweep that changed no node."""

    model: Model
    symbols: Symbols
    findings: tuple[Finding, ...]
    conditions: list[Condition]
    same_results_if: list[Condition]
    faulty: list[Node]
    context: Context

    @property
    def repairs(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.status == "repaired"]


def mend(
    model: Model,
    rules: Sequence[BaseRule],
    options: Options,
    workers: Workers,
    progress: Callable[[str], None],
    *,
    trust_defaults: bool = True,
) -> Outcome:
    inference, copies = Inference(model, trust_defaults=trust_defaults), Copies(model)
    ledger = Ledger(model, unsafe=options.unsafe)
    node_rules = [rule for rule in rules if isinstance(rule, Rule)]
    _scan("structure", rules, Context(inference, options, workers), ledger)
    structural = dict(ledger.open)
    for number in range(1, limits.SWEEPS + 1):
        ledger.open, repairs = dict(structural), len(ledger.repaired)
        context = Context(inference, options, workers)
        sweep = Sweep(inference, node_rules, context, ledger, copies)
        sweep.run(partial(_report, progress, number))
        if ledger.wanted_opsets:
            _raise_opsets(model, ledger)
        elif repairs == len(ledger.repaired) and not _scan("facts", rules, context, ledger):
            copies.merge()
            conditions = strongest([condition for condition in context.conditions if condition.on_inputs])
            findings = (*ledger.repaired, *ledger.open)
            return Outcome(
                model, inference.symbols, findings, conditions, ledger.same_results_if, list(sweep.faulty), context
            )
    raise LimitError(
        f"the repairs did not settle in {limits.SWEEPS} sweeps; the last was by {ledger.repaired[-1].rule!r}"
    )


def _report(progress: Callable[[str], None], sweep: int, share: float) -> None:
    progress(f"sweep {sweep}, {share:.0%} of the nodes")


def _scan(stage: str, rules: Sequence[BaseRule], context: Context, ledger: Ledger) -> bool:
    """Whether the facts must be inferred again."""
    for rule in rules:
        if isinstance(rule, ModelRule) and rule.stage == stage:
            stale = False
            problems = guarded(rule, None, iter, guarded(rule, None, rule.scan, context.model, context))
            while (problem := guarded(rule, None, _following, problems)) is not None:
                if ledger.may_repair(problem):
                    edit = ledger.apply(rule, problem, None)
                    stale |= edit.changes_facts or bool(edit.wanted_opsets)
                else:
                    ledger.leave(rule, problem, None)
            if stale and stage == "facts":
                return True
    return False


def _following(problems: Iterator[Problem]) -> Problem | None:
    return next(problems, None)


def _raise_opsets(model: Model, ledger: Ledger) -> None:
    wanted, ledger.wanted_opsets = ledger.wanted_opsets, {}
    for domain, (opset, rule) in wanted.items():
        repair = Repair(
            f"raise it to {opset}, and convert the other nodes so that they mean the same",
            partial(convert.raise_opset, domain=domain, opset=opset),
        )
        declared = min(root.opsets.get(domain, opset) for root in model.roots)
        problem = Problem(f"the opset of {domain or 'the default domain'} is {declared}, too old for the model", repair)
        ledger.apply(rule, problem, None)
