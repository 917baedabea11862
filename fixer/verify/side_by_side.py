"""Makes the baseline runtime's runs of the result and of the original at the same time, on two cores."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

from ..runtimes.runtime import Runs
from .bench import Bench, Version

_LARGE_MODEL = 1 << 26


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

    def run(version: Version, optimize: bool) -> Runs:
        found = bench.run(beside, version, feeds[:1] if optimize else feeds, optimize=optimize)
        found.runtime = baseline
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
