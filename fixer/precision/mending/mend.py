"""The phase that mends a model which misses a `--metric` against its reference."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx

from ...judge import wording
from ...judge.claims import MEETS_METRICS
from ...judge.evidence import Evidence, Seen
from ...results import Finding, Measurement
from ...running.candidate import Candidate
from ...running.samples import Sample
from ...text import counted
from .. import against
from ..reference import Reference
from . import samples, trials
from .choice import Goal, Option
from .mixes import Mixer
from .samples import Parts
from .search import MixSearch
from .sites import Mix

_FEWEST_ROWS, _ENOUGH_ROWS = 4, 32
_ROUNDS = 3
# After a mix has failed on the other samples, the search aims further by as much as it failed, within these factors.
_LEAST_FURTHER, _MOST_FURTHER = 1.3, 2.0


@dataclass(frozen=True)
class Mended:
    model: onnx.ModelProto
    findings: list[Finding]
    held_out: Mapping[Sample, Sequence[int]]


class Mending:
    def __init__(self, candidate: Candidate, reference: Reference) -> None:
        self._candidate, self._reference = candidate, reference
        self.evidence: list[Evidence] = []

    def run(self) -> Mended | None:
        """None where nothing is mended. The comparison with the reference gives the verdict either way."""
        candidate = self._candidate
        match = against.matches(candidate, self._reference)[-1]
        pairs, missed = match.measured, next((each for each in match.measurements if not each.holds), None)
        if missed is None:
            return None
        if not missed.given:
            return self._left("mending takes real inputs, and these are generated", "pass --inputs")
        parts = samples.parted(candidate, self._reference.model, pairs)
        rows = parts.searched_rows + parts.held_out_rows
        if rows < _FEWEST_ROWS:
            reason = f"there are too few samples to search on some and judge on the rest: {rows}"
            return self._left(reason, f"pass at least {_FEWEST_ROWS}, and better {_ENOUGH_ROWS}")
        mixer = Mixer(candidate, self._reference, [pair.sample for pair in parts.searched])
        if not mixer.sites:
            reason = "it has no float16 node, and no quantized weight or value that the reference has in float"
            return self._left(reason, "pass the model that it was converted from as --against")
        search = MixSearch(candidate, self._reference, mixer, parts)
        mended = self._searched(search, mixer, parts, missed)
        self.evidence += [Evidence(MEETS_METRICS, Seen.RECORDED, detail=step) for step in search.steps]
        return mended

    def _left(self, reason: str, advice: str) -> Mended | None:
        self.evidence.append(Evidence(MEETS_METRICS, Seen.REMARK, f"it was not mended: {reason}", "precision", advice))
        return None

    def _searched(self, search: MixSearch, mixer: Mixer, parts: Parts, missed: Measurement) -> Mended | None:
        if not search.trial({}).scores:
            return self._left("it does not run on the samples of the search", "see what its target says")
        # It has missed a bound, even if the rows of the search alone would pass.
        aim = min(1.0, search.trial({}).excess / 2) if search.trial({}).holds else 1.0
        rejected: list[Option] = []
        while len(rejected) < _ROUNDS and (chosen := search.run(aim, rejected)):
            model, mix = mixer.written(chosen.mix)
            verdicts = (trials.run(self._candidate, model, parts.held_out, optimize=on) for on in (True, False))
            failed = next((trial for trial in verdicts if not trial.holds), None)
            if failed is None:
                search.mark_chosen(chosen)
                self._state_samples(parts, retries=len(rejected))
                self._state_speed(chosen, search.goal)
                held_out = {pair.sample: pair.rows or () for pair in parts.held_out}
                return Mended(model, _findings(mix, missed), held_out)
            aim = min(aim, chosen.trial.excess) / min(max(failed.excess, _LEAST_FURTHER), _MOST_FURTHER)
            rejected.append(chosen)
        sign = 1 if search.steps[0].metric == "relative" else -1
        best = min(search.steps, key=lambda step: (step.value is None, sign * ((step.value or 0) - step.bound)))
        where = " on the samples that the search had not seen" if rejected else ""
        message = f"no mix that is still quantized meets the bound{where}; the best is {wording.of_step(best)}"
        advice = "loosen the bound, or pass more --inputs"
        self.evidence.append(Evidence(MEETS_METRICS, Seen.MISSES_A_BOUND, message, "precision", advice))
        return None

    def _state_speed(self, chosen: Option, goal: Goal) -> None:
        runtime = self._candidate.runtimes.baseline.name
        if chosen.relative_time is None and self._candidate.options.prefer == "speed":
            unknown = f"the smallest mix was kept, as {runtime} did not tell which kernels it runs"
            self.evidence.append(Evidence(MEETS_METRICS, Seen.REMARK, unknown))
        if not chosen.is_slower:
            return
        if self._candidate.options.prefer == "size":
            why = "--prefer size asks for that"
        elif goal is Goal.SPEED:
            why = "no mix that meets the bound is faster than the reference"
        else:
            why = "a run takes under 1 ms"
        slower = f"it is slower than the reference in {runtime}, by estimate {chosen.relative_time:.4g} times its time"
        self.evidence.append(Evidence(MEETS_METRICS, Seen.REMARK, f"the smallest mix was kept, as {why}; {slower}"))

    def _state_samples(self, parts: Parts, retries: int) -> None:
        seen, unseen = counted(parts.searched_rows, "sample"), parts.held_out_rows
        said = [(Seen.RECORDED, f"searched on {seen}, and measured on the other {unseen}")]
        if parts.searched_rows + unseen < _ENOUGH_ROWS:
            said.append(
                (Seen.REMARK, f"these are too few samples to be sure of the metric; pass {_ENOUGH_ROWS} or more")
            )
        if retries:
            said.append(
                (Seen.REMARK, f"the other samples turned down {retries} of the search's mixes, so they had some say")
            )
        self.evidence += [Evidence(MEETS_METRICS, *each) for each in said]


def _findings(mix: Mix, missed: Measurement) -> list[Finding]:
    why = f"{missed.output!r} has {missed.metric} {wording.of_value(missed.metric, missed.value)}"
    return [
        Finding(cure.rule, "repaired", f"{site.subject}, and {why}", site.action(cure), site.node, site.operator)
        for site, cure in sorted(mix.items(), key=lambda item: item[1])
    ]
