"""Runs a large model's original and its result at the same time, on two cores."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import onnx

from .candidate import Candidate
from .executor import Executor
from .samples import Sample

# A second process takes longer to start than a smaller model takes to run.
_LARGE_MODEL = 1 << 26


def preload_original(executor: Executor) -> None:
    """The second core is idle while the rules run, and a large model takes a second to load."""
    beside, stored = executor.runtimes.beside, executor.stored
    if stored.size < _LARGE_MODEL or not beside.is_installed or stored.data_files:
        return
    beside.worker.start()
    arguments = onnx.ModelProto(), executor.files.runnable(None), executor.budget
    executor.preloading = threading.Thread(target=beside.preload, args=arguments, daemon=True)
    executor.preloading.start()


def samples_for_optimizer(candidate: Candidate, samples: Sequence[Sample]) -> list[Sample]:
    """For a large model, one is enough to show that the optimizer does no harm: the user's, or else the smallest."""
    if candidate.executor.stored.size < _LARGE_MODEL:
        return list(samples)
    return sorted(samples, key=lambda sample: (not sample.given, sample.input_bytes))[:1]


def run_ahead(candidate: Candidate) -> None:
    """It only fills the executor's record of runs, ahead of those who ask."""
    executor, baseline, beside = candidate.executor, candidate.runtimes.baseline, candidate.runtimes.beside
    if not baseline.is_installed or executor.stored.size < _LARGE_MODEL:
        return
    run = partial(executor.run_samples, baseline, seeds=candidate.is_random, process=beside)
    jobs: list[Callable[[], object]] = [executor.preloading.join] if executor.preloading else []
    if candidate.result is not candidate.original:
        jobs.append(partial(run, candidate.original, candidate.samples))
    if baseline.name in candidate.options.targets and not candidate.awaits_conversion:
        chosen = samples_for_optimizer(candidate, [sample for sample in candidate.samples if sample.must_run])
        jobs.append(partial(run, candidate.result, chosen, optimize=True))
    for version in (candidate.original, candidate.result):
        executor.file(version, seeds=candidate.is_random)
    if jobs:
        # The child dies with the thread that started it, so it is started here.
        beside.worker.start()
    pool = ThreadPoolExecutor(1)
    try:
        futures = [pool.submit(job) for job in jobs]
        candidate.runs(baseline)
        for future in futures:
            future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    beside.worker.close()
