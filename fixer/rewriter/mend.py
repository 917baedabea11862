"""Runs rules on a model until nothing more changes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from .. import limits
from ..errors import LimitError
from ..graph import convert
from ..graph.attributes import Reference
from ..graph.savepoint import Savepoint
from ..graph.view import Model, Node, Scope
from ..inference.symbols import Symbols
from ..inference.walker import Inference
from ..options import Options
from ..results import Finding
from ..runtimes.installed import Runtimes
from ..sizes.conditions import Condition, strongest
from ..sizes.solving import Solution
from .context import Context
from .contributed import Contributed
from .functions import Copies
from .repairs import Ledger, guarded
from .rule import BaseRule, Magnitudes, ModelRule, Problem, Repair, Rule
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
    has_lowerings: bool = False
    approximated: frozenset[str] = frozenset()
    """The values that a lowering computes only roughly."""
    is_requantized: bool = False
    """Then it is meant to give other results than the original."""
    holds_up_to: Mapping[str, float] = field(default_factory=dict)
    """By the names of values, the magnitudes past which a rewrite changes results."""
    fitted_to: Magnitudes = Magnitudes.ANY
    precision: int = 0
    """The half type that `--precision` has converted it to."""

    @property
    def solution(self) -> Solution:
        return self.context.solution

    @property
    def needs(self) -> tuple[str, ...]:
        """What the model needs of its inputs' sizes, in the simplest form."""
        conditions = self.model.solved_conditions or self.solution.conditions
        targets = self.model.assumed_conditions
        certain = (each for each in conditions if each.certain)
        return tuple(dict.fromkeys(f"{each} in {targets[each]}" if each in targets else str(each) for each in certain))

    @property
    def repairs(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.status == "repaired"]

    @property
    def is_refused(self) -> bool:
        return any(finding.remains for finding in self.findings)


class Rewriter:
    """Mends one model, in as many rounds as the phases need. All rounds write to one ledger."""

    def __init__(
        self,
        model: Model,
        options: Options,
        runtimes: Runtimes,
        progress: Callable[[str], None] = lambda _: None,
        *,
        trust_defaults: bool = True,
    ) -> None:
        self.model = model
        self.ledger = Ledger(model, unsafe=options.unsafe, keeps_regions=options.verify == "run")
        self._options, self.runtimes, self._progress = options, runtimes, progress
        self._inference = Inference(model, trust_defaults=trust_defaults, foreign=Contributed(options, runtimes))
        self._copies, self._called = Copies(model), set[Scope]()

    def follow(self, options: Options) -> None:
        """These are the options for the model as it is now."""
        self._options = options

    def context(self) -> Context:
        return Context(self._inference, self._options, self.runtimes)

    def savepoint(self, *others: object) -> Savepoint:
        """For the model and the record of its repairs. After a restore, `mend` gives the facts again."""
        return Savepoint(self.model, [self.ledger, self._copies, *others])

    def requantized(self, model: Model, findings: Iterable[Finding]) -> Rewriter:
        """A rewriter that goes on from here, with a model whose precisions were changed outside it."""
        following = Rewriter(model, self._options, self.runtimes, self._progress)
        ledger = following.ledger
        ledger.repaired = [*self.ledger.repaired, *findings]
        ledger.checked_on_the_whole = (
            self.ledger.checked_on_the_whole + len(ledger.repaired) - len(self.ledger.repaired)
        )
        ledger.has_lowerings, ledger.is_requantized = self.ledger.has_lowerings, True
        ledger.holds_up_to, ledger.fitted_to = dict(self.ledger.holds_up_to), self.ledger.fitted_to
        return following

    def outcome(self, context: Context, faulty: Iterable[Node] = ()) -> Outcome:
        ledger = self.ledger
        return Outcome(
            self.model,
            context.symbols,
            (*ledger.repaired, *ledger.open),
            strongest([condition for condition in context.conditions if condition.on_inputs]),
            ledger.same_results_if,
            list(faulty),
            context,
            ledger.has_lowerings,
            frozenset(ledger.approximated),
            ledger.is_requantized,
            dict(ledger.holds_up_to),
            ledger.fitted_to,
            ledger.precision,
        )

    def mend(self, rules: Sequence[BaseRule], *, keeps_notes: bool = False) -> Outcome:
        """`keeps_notes` carries over what the rules of earlier rounds, which are now absent, have noted."""
        model, ledger = self.model, self.ledger
        node_rules = [rule for rule in rules if isinstance(rule, Rule)]
        self._called.update(function for key, function in model.functions.items() if model.calls[key])
        # A repair between two rounds may have inlined the last call.
        self._copies.drop_uncalled(self._called)
        names = {rule.name for rule in rules}
        ledger.open = {note: None for note in ledger.open if keeps_notes and note.rule not in names}
        _scan("structure", rules, self.context(), ledger)
        structural = dict(ledger.open)
        for number in range(1, limits.SWEEPS + 1):
            ledger.open, repairs = dict(structural), len(ledger.repaired)
            context = self.context()
            sweep = Sweep(self._inference, node_rules, context, ledger, self._copies)
            sweep.run(partial(self._report, number))
            self._copies.drop_uncalled(self._called)
            ledger.settle()
            if ledger.wanted_opsets:
                if not self._copies.separate_all(self._depends_on_its_call):
                    self._raise_opsets()
            elif repairs == len(ledger.repaired) and not _scan("facts", rules, context, ledger):
                self._copies.merge()
                return self.outcome(context, sweep.faulty)
        raise LimitError(
            f"the repairs did not settle in {limits.SWEEPS} sweeps, which is a fault of the rule "
            f"{ledger.repaired[-1].rule!r} and not of the model"
        )

    def _report(self, sweep: int, share: float) -> None:
        self.runtimes.deadline.check()
        self._progress(f"sweep {sweep}, {share:.0%} of the nodes")

    def _depends_on_its_call(self, node: Node) -> bool:
        """Whether converting a node of a function needs the attributes or the shapes of one call."""
        opset = self.ledger.wanted_opsets.get(node.domain, (0,))[0]
        passes_on = any(isinstance(value, Reference) for value in node.attrs.values())
        return (passes_on and node.opset < opset) or convert.has_step(node, opset)

    def _raise_opsets(self) -> None:
        wanted, self.ledger.wanted_opsets = self.ledger.wanted_opsets, {}
        for domain, (opset, rule) in wanted.items():
            repair = Repair(
                f"raise it to {opset}, and convert the other nodes so that they mean the same",
                partial(convert.raise_opset, domain=domain, opset=opset),
            )
            declared = min(root.opsets.get(domain, opset) for root in self.model.roots)
            message = f"the opset of {domain or 'the default domain'} is {declared}, too old for the model"
            self.ledger.apply(rule, Problem(message, repair), None)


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
