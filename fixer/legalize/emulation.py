"""Judges a model in a device that is emulated so slowly that not every input can be run there.

Every input then runs in simulated float16, which shows what the range and the digits of float16 do to the model.
The emulator runs the user's inputs and the most telling others, which shows what its kernels do.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from ..judge.failures import Failure, Step
from ..running import magnitudes
from ..running.candidate import Candidate
from ..running.samples import Sample, Values
from ..running.simulation import LARGEST, Simulation
from ..runtimes.complaints import FailureKind
from ..runtimes.runtime import Runtime
from ..text import counted
from ..verify.target_runs import TargetRun, loaded_in, on_samples, run_in_target
from . import costs
from .narrowing import Narrowing

# Estimates from the sizes of the tensors. No timing decides, so that a verdict is the same on every machine.
_SECONDS_FOR_ALL_INPUTS, _SECONDS_FOR_THE_WHOLE = 12, 25
_FEWEST_INPUTS, _MOST_INPUTS = 2, 4
# Kernels differ from the simulation mostly at 0, where they take a logarithm or divide.
_MOST_TELLING = (Values.LANDMARKS, Values.ZEROS, Values.PADDED, Values.TONE, Values.SPREAD, Values.UNIT)


def result_in(candidate: Candidate, runtime: Runtime, *, load_only: bool, earlier: Failure | None = None) -> TargetRun:
    """`earlier` is how the last version failed."""
    usual = next((sample for sample in candidate.samples if sample.is_usual), None)
    seconds = costs.seconds_to_emulate(candidate.region, runtime, usual)
    is_affordable = seconds * len(candidate.samples) <= _SECONDS_FOR_ALL_INPUTS or candidate.options.strict
    if load_only or usual is None or is_affordable or candidate.parts or not Simulation.of(candidate).is_installed:
        return run_in_target(candidate, runtime, load_only=load_only, earlier=earlier)
    candidate.executor.progress(f"trying it in {runtime.name}")
    memory, key = candidate.executor.memory(candidate.result), (loaded_in, runtime)
    if key not in memory:
        memory[key] = loaded_in(candidate, runtime).failure
    if memory[key] is not None:
        return TargetRun(runtime, memory[key])
    simulated = on_samples(candidate, Simulation.of(candidate), candidate.samples)
    if simulated.failure is not None and simulated.failure.kind is FailureKind.WRONG_VALUES:
        simulated.failure = dataclasses.replace(simulated.failure, is_from_float16=True)
    is_too_slow = seconds > _SECONDS_FOR_THE_WHOLE and not usual.given
    if _stands_for_the_device(simulated.failure, earlier, is_too_slow=is_too_slow):
        return dataclasses.replace(simulated, runtime=runtime)
    if is_too_slow and simulated.failure is None and _excerpt_holds(candidate, runtime, usual):
        extent = f"one node of each kind ran there, and the whole model {_simulated_on(simulated)}"
        return dataclasses.replace(simulated, runtime=runtime, samples_run=0, extent=extent)
    count = 1 if is_too_slow else min(max(int(_SECONDS_FOR_THE_WHOLE / seconds), _FEWEST_INPUTS), _MOST_INPUTS)
    suspects = [failure.sample for failure in (simulated.failure, earlier) if failure and failure.sample]
    return _on_the_device(candidate, runtime, simulated, [usual, *suspects], count)


def _stands_for_the_device(failure: Failure | None, earlier: Failure | None, *, is_too_slow: bool) -> bool:
    """Whether the simulation fails where the device was seen to fail with it, or where it cannot be asked."""
    if failure is None or not failure.is_from_float16 or not failure.refuses:
        return False
    return is_too_slow or (earlier is not None and earlier.is_from_float16 and earlier.sample is failure.sample)


def _on_the_device(
    candidate: Candidate, runtime: Runtime, simulated: TargetRun, first: Sequence[Sample], count: int
) -> TargetRun:
    """`first` are a usual input and the suspects. Where the two disagree on an input, the device is right."""
    samples, usual = candidate.samples, first[0]
    asked = {*first, *(sample for sample in samples if sample.given)}
    while not (run := on_samples(candidate, runtime, [each for each in samples if each in asked])).fails:
        if simulated.failure is None or not simulated.fails:
            break
        if (passed := simulated.failure.sample) is not None and passed in asked:
            simulation = _with_what_the_device_takes(candidate, passed)
            simulated = on_samples(
                candidate, simulation, [each for each in samples if each is usual or each not in asked]
            )
        suspect = simulated.failure.sample if simulated.failure and simulated.fails else None
        if simulated.fails and (suspect is None or suspect in asked):
            # The simulation says nothing of this device.
            return on_samples(candidate, runtime, samples)
        asked |= {suspect} if suspect else set()
    if not run.fails:
        asked.update(sorted((each for each in samples if each not in asked), key=_rank)[: max(count - len(asked), 0)])
        run = on_samples(candidate, runtime, [each for each in samples if each in asked])
    own, other = run.failure, simulated.failure
    if own is not None and other is not None and own.step is other.step is Step.COMPARE and own.sample is other.sample:
        run.failure = dataclasses.replace(own, is_from_float16=True)
    if run.fails:
        return run
    return dataclasses.replace(run, matches=[*run.matches, *simulated.matches], extent=_simulated_on(simulated))


def _with_what_the_device_takes(candidate: Candidate, sample: Sample) -> Simulation:
    """The device was right on this input, so it fuses the values that overflow there with what reads them."""
    (spans,) = magnitudes.spans(candidate.executor, candidate.region, [sample.feeds])
    fused = {name for name, span in spans.items() if span.magnitude > LARGEST}
    return Simulation(candidate.runtimes.baseline, candidate.region, unbounded=fused)


def _rank(sample: Sample) -> tuple[bool, int]:
    place = _MOST_TELLING.index(sample.values) if sample.values in _MOST_TELLING else len(_MOST_TELLING)
    return bool(sample.large_inputs), place


def _simulated_on(simulated: TargetRun) -> str:
    return f"in {simulated.runtime} on {counted(simulated.samples_run, 'input')}"


def _excerpt_holds(candidate: Candidate, runtime: Runtime, sample: Sample) -> bool:
    comparison = Failure(FailureKind.WRONG_VALUES, str(runtime), "", Step.COMPARE, sample=sample)
    return Narrowing(candidate, runtime, comparison).holds_on_an_excerpt()
