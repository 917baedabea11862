"""Makes the baseline runtime's runs of the result and of the original at the same time, on two cores."""

from __future__ import annotations

import threading
from concurrent.futures import ThreadPoolExecutor

import onnx

from ..runtimes.runtime import Runs
from .bench import Bench, Version

_LARGE_MODEL = 1 << 26


def preload_original(bench: Bench) -> None:
    """The second core is idle while the rules run, and a large model takes a second to load."""
    beside = bench.runtimes.beside
    if bench.may_run and bench.stored.size >= _LARGE_MODEL and beside.is_installed and not bench.stored.data_files:
        beside.worker.start()
        arguments = onnx.ModelProto(), bench.stage.runnable(None), bench.budget
        bench.preloading = threading.Thread(target=beside.preload, args=arguments, daemon=True)
        bench.preloading.start()


def _cheapest(bench: Bench, runs: Runs) -> int:
    """The sample with the smallest outputs, the user's first. One is enough to show that the optimizer does no harm."""
    ran = {index: outputs for index in range(len(bench.samples)) if (outputs := runs.outputs(index))}
    return min(ran, key=lambda i: (not bench.samples[i].given, sum(getattr(a, "size", 0) for a in ran[i])), default=0)


def run_side_by_side(bench: Bench) -> None:
    """It only fills the bench's record of runs, ahead of those who ask."""
    baseline, beside = bench.runtimes.baseline, bench.runtimes.beside
    if not baseline.is_installed or (baseline, False) in bench.result.runs:
        return
    wants_original = bench.result is not bench.original and (baseline, False) not in bench.original.runs
    # A second process takes longer to start than a small model takes to run.
    if bench.stored.size < _LARGE_MODEL:
        return
    feeds = [sample.feeds for sample in bench.samples]
    wanted = [(bench.original, False)] if wants_original else []
    wanted += [(bench.result, True)] if baseline.name in bench.options.targets else []
    for version, _ in [*wanted, (bench.result, False)]:
        bench.file(version)

    done: list[Runs] = []

    def run(version: Version, optimize: bool) -> Runs:
        if bench.preloading is not None:
            bench.preloading.join()
        chosen = _cheapest(bench, done[0]) if optimize and done else 0
        found = bench.run(beside, version, feeds[chosen : chosen + 1] if optimize else feeds, optimize=optimize)
        found.runtime = baseline
        found.results[:0] = [[]] * chosen if found.results else []
        done.append(found)
        return found

    if wanted:
        # The child dies with the thread that started it, so it is started here.
        beside.worker.start()
    pool = ThreadPoolExecutor(1)
    try:
        futures = [pool.submit(run, *job) for job in wanted]
        bench.runs(baseline)
        for (version, optimize), future in zip(wanted, futures):
            version.runs[baseline, optimize] = future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    beside.worker.close()
