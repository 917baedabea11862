"""Verifies a result by running it beside the original."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import onnx

from ..graph import dtypes, schemas
from ..graph.facts import RANDOM
from ..runtimes import errors
from ..runtimes.worker import EngineError, EngineLimit, is_installed
from ..text import counted
from . import inputs, other_engines
from .bench import ONNXRUNTIME, REFERENCE, TRACT, Bench
from .inputs import NoInput, Sample
from .runs import Runs, run_all
from .seeding import seeded
from .static import checker_error


def verify(bench: Bench, given: Mapping[str, Any] | None, expected: Mapping[str, Any] | None) -> None:
    _choose_samples(bench, given)
    runs, original = _run_where_it_loads(bench)
    if runs.results and not runs.ran and given is None and not any(isinstance(r, EngineLimit) for r in runs.results):
        with contextlib.suppress(NoInput):
            bench.samples = [inputs.generate(bench.outcome, bench.samples[0].sizes, 0, plain) for plain in (1, 0)]
            runs, original = _run_both(bench, runs.engine)
    _judge_runs(bench, runs, original)
    compared = _against_original(bench, runs, original)
    if expected is not None:
        compared |= _against_expected(bench, runs, expected)
    if bench.log.failures:
        return
    if bench.wants(TRACT) and is_installed(TRACT):
        other_engines.in_tract(bench, runs, original)
    elif bench.result is not None and runs.ran and not compared:
        other_engines.second_opinion(bench, runs)


def _choose_samples(bench: Bench, given: Mapping[str, Any] | None) -> None:
    outcome = bench.outcome
    fixed = inputs.fixed_sizes(outcome, bench.options)
    if given is not None:
        bench.samples.append(Sample(dict(given), inputs.sizes_of(outcome, given), given=True))
    try:
        sizes = inputs.size_samples(outcome, fixed)
        sizes = sizes * 2 if len(sizes) == 1 and given is None else sizes
        bench.samples += [inputs.generate(outcome, chosen, seed) for seed, chosen in enumerate(sizes)]
    except NoInput as reason:
        bench.log.unchecked.append(f"no usable input could be generated: {reason}; pass --inputs")


def _run_where_it_loads(bench: Bench) -> tuple[Runs, Runs | None]:
    for engine in (ONNXRUNTIME, REFERENCE) if is_installed(ONNXRUNTIME) else (REFERENCE,):
        runs, original = _run_both(bench, engine)
        if runs.load_error is None:
            return runs, original
        _not_loaded(bench, runs)
        if bench.wants(engine):
            break
    return Runs(engine), None


def _needs_seeds(bench: Bench) -> bool:
    return bench.result is not None and any(value.fact.marks & RANDOM for value in bench.outputs)


def _run_both(bench: Bench, engine: str) -> tuple[Runs, Runs | None]:
    is_random, workers, budget = _needs_seeds(bench), bench.workers, bench.budget

    def file(proto: onnx.ModelProto | None) -> Path:
        return bench.stage.runnable(seeded(bench.stored.skeleton(proto)) if is_random else proto)

    bench.progress(f"running in {engine}")
    path = file(bench.result)
    # The reference runs many invalid models, and gives wrong values for them.
    has_baseline = bench.result is not None and (engine != REFERENCE or not checker_error(bench.stored, None))
    baseline = file(None) if has_baseline else None
    optimized = engine == ONNXRUNTIME and bench.wants(engine)
    if baseline or optimized:
        # The child dies with the thread that started it, so it is started here.
        workers.baseline.start()

    def beside() -> tuple[Runs | None, Runs | None]:
        worker = workers.baseline
        first = run_all(worker, engine, baseline, bench.samples, budget, reload=is_random) if baseline else None
        return first, run_all(worker, f"{engine} optimized", path, (), budget) if optimized else None

    pool = ThreadPoolExecutor(1)
    try:
        future = pool.submit(beside)
        runs = run_all(workers.main, engine, path, bench.samples, budget, reload=is_random)
        original, with_optimizer = future.result()
    finally:
        pool.shutdown(wait=False)
    workers.baseline.close()
    if with_optimizer is not None and runs.load_error is None:
        runs.load_error = with_optimizer.load_error
    return runs, original


def _not_loaded(bench: Bench, runs: Runs) -> None:
    log, engine, message = bench.log, runs.engine, str(runs.load_error)
    domains = {node.domain for node in bench.outcome.model.nodes() if node.function is None}
    complaint = errors.read(engine, message)
    if errors.lacks_only_custom_operator(message, domains - set(schemas.STANDARD_DOMAINS)):
        log.unchecked.append(f"the model was not loaded or run, as {engine} lacks a custom operator: {complaint}")
    elif bench.wants(engine):
        log.failures.append(f"{engine} does not load the result: {complaint}")
    else:
        log.unchecked.append(f"the model was not run in {engine}, which is no target and does not load it: {complaint}")


def _judge_runs(bench: Bench, runs: Runs, original: Runs | None) -> None:
    log, engine = bench.log, runs.engine
    if runs.ran:
        loaded = ", and loads with its optimizer on" if engine == ONNXRUNTIME and bench.wants(engine) else ""
        log.checks.append(f"runs in {engine} on {counted(runs.ran, 'input')}{loaded}")
    for index, (sample, result) in enumerate(zip(bench.samples, runs.results)):
        if isinstance(result, list):
            _check_declared(bench, sample, result)
            continue
        said = f"{engine} does not run the result on {sample}: {errors.read(engine, str(result))}"
        ran_before = original is not None and original.outputs(index) is not None
        if ran_before or sample.given or (bench.wants(engine) and not runs.ran and _blames_model(bench, result)):
            log.failures.append(said)
        elif runs.ran:
            log.unchecked.append(said)
        else:
            log.unchecked.append(f"no usable input could be generated; pass --inputs. {said}")
            return


def _blames_model(bench: Bench, error: EngineError) -> bool:
    """Floats of a fixed shape cannot be the wrong input, unless the model turns them into indices or sizes."""
    if isinstance(error, EngineLimit):
        return True
    if "numpy" in str(error).lower():
        return False
    if any(sign in str(error) for sign in ("NOT_IMPLEMENTED", "not supported", "Unsupported")):
        return True
    plain = (dtypes.FLOAT, dtypes.DOUBLE, dtypes.FLOAT16)
    fixed = all(value.fact.dtype in plain and value.fact.size for value in inputs.fed_values(bench.outcome))
    made = [value.fact for node in bench.outcome.model.nodes() for value in node.outputs]
    return fixed and all(fact.dtype in plain or fact.value is not None for fact in made)


def _check_declared(bench: Bench, sample: Sample, outputs: list[Any]) -> None:
    for port, array in zip(bench.outcome.model.main.outputs, outputs):
        dims = port.info.type.tensor_type.shape.dim if port.info else ()
        if any(dim.HasField("dim_value") and dim.dim_value != n for dim, n in zip(dims, getattr(array, "shape", ()))):
            bench.log.unchecked.append(
                f"the declared shape of {port.value.name!r} depends on the data, and did not hold on {sample}"
            )
            return


def _against_original(bench: Bench, runs: Runs, original: Runs | None) -> bool:
    if bench.result is None or not runs.ran:
        return False
    names = f"the result in {runs.engine}", f"the original in {runs.engine}"
    # The reference does not seed every random operator.
    same_engine = runs.engine != REFERENCE or not _needs_seeds(bench)
    compared = False
    for index, sample in enumerate(bench.samples):
        got, wanted = runs.outputs(index), bench.baseline(original, index)
        if got is not None and wanted is not None:
            bench.log.failures += bench.mismatches(names, sample, got, wanted, same_engine=same_engine)
            compared = True
    if not compared:
        bench.log.unchecked.append(
            f"the original does not run in {runs.engine}, or not where the repairs keep its results, "
            "so it is no baseline"
        )
    return compared


def _against_expected(bench: Bench, runs: Runs, expected: Mapping[str, Any]) -> bool:
    got = runs.outputs(0)
    if got is None:
        bench.log.unchecked.append("the expected outputs were not compared, as the model was not run")
        return False
    wanted = [expected.get(value.name, ...) for value in bench.outputs]
    names = f"the result in {runs.engine}", "the expected outputs"
    bench.log.failures += bench.mismatches(names, bench.samples[0], got, wanted, same_engine=False, exact_type=False)
    return True
