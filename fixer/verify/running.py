"""Verifies a result by running it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import onnx

from ..engine.mend import Outcome
from ..files.staging import Stage
from ..files.stored import StoredModel
from ..graph import dtypes, schemas
from ..graph.facts import RANDOM
from ..options import Options
from ..results import Comparison, Finding
from ..runtimes import errors
from ..runtimes.worker import EngineError, EngineLimit, Workers, is_installed
from ..sizes import algebra
from ..text import counted
from . import compare, inputs
from .inputs import NoInput, Sample
from .log import Log
from .runs import Budget, Runs, run_all
from .seeding import seeded
from .static import checker_error

ONNXRUNTIME, TRACT, REFERENCE = "onnxruntime", "tract", "onnx.reference"
_SECOND_OPINION_SECONDS = 15.0
_SECOND_OPINION_BYTES = 1 << 26


class Running:
    def __init__(
        self,
        stored: StoredModel,
        stage: Stage,
        result: onnx.ModelProto | None,
        outcome: Outcome,
        options: Options,
        workers: Workers,
        log: Log,
        progress: Callable[[str], None],
    ) -> None:
        """`result` is None where the model is unchanged."""
        self._stored, self._stage, self._result, self._outcome = stored, stage, result, outcome
        self._options, self._workers, self._log, self._progress = options, workers, log, progress
        self._budget = Budget.for_size(stored.size)
        self._outputs = [port.value for port in outcome.model.main.outputs]
        self._is_random = result is not None and any(value.fact.marks & RANDOM for value in self._outputs)
        self._samples: list[Sample] = []

    def verify(self, given: Mapping[str, Any] | None, expected: Mapping[str, Any] | None) -> None:
        self._choose_samples(given)
        engine = ONNXRUNTIME if is_installed(ONNXRUNTIME) else REFERENCE
        runs, original = self._run_both(engine)
        if runs.load_error is not None:
            self._not_loaded(runs)
            if self._log.failures or engine == REFERENCE or self._wants(ONNXRUNTIME):
                runs = Runs(engine)
            else:
                runs, original = self._run_both(REFERENCE)
                if runs.load_error is not None:
                    self._not_loaded(runs)
        if (
            runs.results
            and not runs.ran
            and given is None
            and not any(isinstance(r, EngineLimit) for r in runs.results)
        ):
            with contextlib.suppress(NoInput):
                first = self._samples[0].sizes
                self._samples = [inputs.generate(self._outcome, first, 0, plain) for plain in (1, 0)]
                runs, original = self._run_both(runs.engine)
        self._judge_runs(runs, original)
        compared = self._against_original(runs, original)
        if expected is not None:
            compared |= self._against_expected(runs, expected)
        if self._log.failures:
            return
        if self._wants(TRACT):
            self._in_tract(runs, original)
        elif self._result is not None and runs.ran and not compared:
            self._second_opinion(runs)

    def _wants(self, engine: str) -> bool:
        return engine in self._options.targets or (engine == ONNXRUNTIME and TRACT in self._options.targets)

    def _choose_samples(self, given: Mapping[str, Any] | None) -> None:
        outcome = self._outcome
        fixed = inputs.fixed_sizes(outcome, self._options)
        if given is not None:
            self._samples.append(Sample(dict(given), inputs.sizes_of(outcome, given), given=True))
        try:
            sizes = inputs.size_samples(outcome, fixed)
            sizes = sizes * 2 if len(sizes) == 1 and given is None else sizes
            self._samples += [inputs.generate(outcome, chosen, seed) for seed, chosen in enumerate(sizes)]
        except NoInput as reason:
            self._log.unchecked.append(f"no usable input could be generated: {reason}; pass --inputs")

    def _file(self, proto: onnx.ModelProto | None) -> Path:
        return self._stage.runnable(seeded(self._stored.skeleton(proto)) if self._is_random else proto)

    def _run_both(self, engine: str) -> tuple[Runs, Runs | None]:
        self._progress(f"running in {engine}")
        path, workers = self._file(self._result), self._workers
        # The reference runs many invalid models, and gives wrong values for them.
        has_baseline = self._result is not None and (engine != REFERENCE or not checker_error(self._stored, None))
        baseline = self._file(None) if has_baseline else None
        optimized = engine == ONNXRUNTIME and self._wants(engine)
        # The child dies with the thread that started it, so it is started here.
        workers.baseline.start() if baseline or optimized else None

        def beside() -> tuple[Runs | None, Runs | None]:
            worker, budget = workers.baseline, self._budget
            first = (
                run_all(worker, engine, baseline, self._samples, budget, reload=self._is_random) if baseline else None
            )
            return first, run_all(worker, f"{engine} optimized", path, (), budget) if optimized else None

        pool = ThreadPoolExecutor(1)
        try:
            future = pool.submit(beside)
            runs = run_all(workers.main, engine, path, self._samples, self._budget, reload=self._is_random)
            original, with_optimizer = future.result()
        finally:
            pool.shutdown(wait=False)
        workers.baseline.close()
        if with_optimizer is not None and runs.load_error is None:
            runs.load_error = with_optimizer.load_error
        return runs, original

    def _not_loaded(self, runs: Runs) -> None:
        engine, message = runs.engine, str(runs.load_error)
        model = self._outcome.model
        custom = {node.domain for node in model.nodes() if node.function is None} - set(schemas.STANDARD_DOMAINS)
        complaint = errors.read(engine, message)
        if errors.lacks_only_custom_operator(message, custom):
            self._log.unchecked.append(
                f"the model was not loaded or run, as {engine} lacks a custom operator: {complaint}"
            )
        elif self._wants(engine):
            self._log.failures.append(f"{engine} does not load the result: {complaint}")
        else:
            self._log.unchecked.append(
                f"the model was not run in {engine}, which is no target and does not load it: {complaint}"
            )

    def _judge_runs(self, runs: Runs, original: Runs | None) -> None:
        log, engine = self._log, runs.engine
        if runs.ran:
            loaded = ", and loads with its optimizer on" if engine == ONNXRUNTIME and self._wants(engine) else ""
            log.checks.append(f"runs in {engine} on {counted(runs.ran, 'input')}{loaded}")
        for index, (sample, error) in enumerate(zip(self._samples, runs.results)):
            if isinstance(error, list):
                self._check_declared(sample, error)
                continue
            complaint = errors.read(engine, str(error))
            said = f"{engine} does not run the result on {_describe(sample)}: {complaint}"
            ran_before = original is not None and original.outputs(index) is not None
            if ran_before or sample.given or (self._wants(engine) and not runs.ran and self._blames_model(error)):
                log.failures.append(said)
            else:
                log.unchecked.append(said if runs.ran else f"no usable input could be generated; pass --inputs. {said}")
                if not runs.ran:
                    return

    def _blames_model(self, error: EngineError) -> bool:
        """Floats of a fixed shape cannot be the wrong input, unless the model turns them into indices or sizes."""
        if isinstance(error, EngineLimit):
            return True
        if any(sign in str(error) for sign in ("NOT_IMPLEMENTED", "not supported", "Unsupported")):
            return "numpy" not in str(error).lower()
        plain = (dtypes.FLOAT, dtypes.DOUBLE, dtypes.FLOAT16)
        fixed = all(v.fact.dtype in plain and v.fact.size for v in inputs.fed_values(self._outcome))
        made = [value.fact for node in self._outcome.model.nodes() for value in node.outputs]
        return (
            fixed
            and all(fact.dtype in plain or fact.value is not None for fact in made)
            and "numpy" not in str(error).lower()
        )

    def _check_declared(self, sample: Sample, outputs: list[Any]) -> None:
        for port, array in zip(self._outcome.model.main.outputs, outputs):
            dims = port.info.type.tensor_type.shape.dim if port.info else ()
            shape = getattr(array, "shape", None)
            if shape is not None and any(d.HasField("dim_value") and d.dim_value != n for d, n in zip(dims, shape)):
                self._log.unchecked.append(
                    f"the declared shape of {port.value.name!r} depends on the data, and did not hold on {_describe(sample)}"
                )
                return

    def _against_original(self, runs: Runs, original: Runs | None) -> bool:
        if self._result is None or not runs.ran:
            return False
        compared = False
        for index, sample in enumerate(self._samples):
            got, wanted = runs.outputs(index), self._baseline(original, index)
            if got is not None and wanted is not None:
                subject, baseline = f"the result in {runs.engine}", f"the original in {runs.engine}"
                self._log.failures += self._compare(
                    subject, baseline, sample, got, wanted, same_engine=runs.engine != REFERENCE or not self._is_random
                )
                compared = True
        if not compared:
            self._log.unchecked.append(
                f"the original does not run in {runs.engine}, or not where the repairs keep its results, so it is no baseline"
            )
        return compared

    def _baseline(self, original: Runs | None, index: int) -> list[Any] | None:
        comparable = all(condition.met_by(self._samples[index].sizes) for condition in self._outcome.same_results_if)
        return original.outputs(index) if original is not None and comparable else None

    def _against_expected(self, runs: Runs, expected: Mapping[str, Any]) -> bool:
        got = runs.outputs(0) if self._samples else None
        if got is None:
            self._log.unchecked.append("the expected outputs were not compared, as the model was not run")
            return False
        wanted = [expected.get(value.name, ...) for value in self._outputs]
        subject = f"the result in {runs.engine}"
        self._log.failures += self._compare(
            subject, "the expected outputs", self._samples[0], got, wanted, same_engine=False, exact_type=False
        )
        return True

    def _compare(
        self,
        subject: str,
        baseline: str,
        sample: Sample,
        got: list[Any],
        wanted: list[Any],
        *,
        same_engine: bool,
        exact_type: bool = True,
    ) -> list[str]:
        allowed = compare.tolerance(self._outcome.model, same_engine=same_engine)
        differences: list[float] = []
        mismatches = []
        for value, a, b in zip(self._outputs, got, wanted):
            try:
                try:
                    differences += [] if b is ... else [compare.difference(a, b, allowed, exact_type=exact_type)]
                except compare.Mismatch:
                    if same_engine or not value.fact.marks & RANDOM:
                        raise
                    known = all(
                        algebra.evaluate(dim, sample.sizes) is not None
                        for dim in value.fact.shape or [algebra.inner_symbol("?")]
                    )
                    compare.check_form(a, b, known)
                    self._log.unchecked.append(
                        f"{value.name!r} is random, so only its shape and type were held against {baseline}"
                    )
            except compare.Mismatch as mismatch:
                differences += [] if mismatch.difference is None else [mismatch.difference]
                mismatches.append(
                    f"{subject} does not match {baseline} on {_describe(sample)}: {value.name!r} {mismatch}"
                )
        sizes = {str(symbol): size for symbol, size in sample.sizes.items()}
        self._log.comparisons.append(
            Comparison(subject, baseline, sizes, max(differences, default=None), not mismatches)
        )
        return mismatches[:1]

    def _in_tract(self, runs: Runs, original: Runs | None) -> None:
        log = self._log
        if not is_installed(TRACT):
            return
        self._progress("running in tract")
        usable = [index for index in range(len(self._samples)) if runs.outputs(index) is not None or not runs.ran]
        samples = [self._samples[index] for index in usable]
        found = run_all(self._workers.main, TRACT, self._stage.runnable(self._result), samples, self._budget)
        refusals = [result for result in found.results if not isinstance(result, list)]
        error = found.load_error or (refusals[0] if refusals and runs.ran else None)
        if error is not None:
            complaint = errors.read(TRACT, str(error))
            verb = "load" if found.load_error else "run"
            log.failures.append(f"tract does not {verb} the result")
            log.findings.append(self._tract_finding(f"tract does not {verb} the model: {complaint.cause}", complaint))
            return
        log.checks.append(f"loads in tract with symbolic dimensions, and runs on {counted(found.ran, 'input')}")
        for place, index in enumerate(usable):
            baseline = self._baseline(original, index)
            got, wanted = found.outputs(place), baseline or runs.outputs(index)
            if got is not None and wanted is not None:
                name = f"the {'original' if baseline or self._result is None else 'result'} in {runs.engine}"
                log.failures += self._compare(
                    "the result in tract", name, self._samples[index], got, wanted, same_engine=False
                )

    def _tract_finding(self, message: str, complaint: errors.Complaint) -> Finding:
        """tract names a node after its ONNX name or its first output, and adds suffixes as it lowers it."""
        named = [node for node in self._outcome.model.nodes() if node.label and complaint.node.startswith(node.label)]
        node = max(named, key=lambda node: len(node.label), default=None)
        place = (node.label, node.op, node.scope.path) if node else (complaint.node, complaint.operator, "")
        return Finding(
            "tract-rejects",
            "refused",
            message,
            "no rule mends this; export the node another way, or try a newer tract",
            *place,
        )

    def _second_opinion(self, runs: Runs) -> None:
        """Both engines run the same file, so where they differ one of them is wrong, not the repair."""
        if self._stored.size <= _SECOND_OPINION_BYTES:
            index = next(i for i in range(len(self._samples)) if runs.outputs(i) is not None)
            sample, budget = self._samples[index], Budget(_SECOND_OPINION_SECONDS, self._budget.memory)
            for engine in (TRACT, REFERENCE) if is_installed(TRACT) else (REFERENCE,):
                if engine == runs.engine:
                    continue
                self._progress(f"running in {engine}")
                wanted = run_all(
                    self._workers.main, engine, self._stage.runnable(self._result), [sample], budget
                ).outputs(0)
                if wanted is not None:
                    got = runs.outputs(index) or []
                    names = f"the result in {runs.engine}", f"the result in {engine}"
                    self._log.unchecked += self._compare(*names, sample, got, wanted, same_engine=False)
                    return
        self._log.unchecked.append("the values were compared with nothing; pass --inputs and --expect")


def _describe(sample: Sample) -> str:
    sizes = ", ".join(f"{symbol}={size}" for symbol, size in sample.sizes.items())
    return ("the given inputs" if sample.given else "generated inputs") + (f" ({sizes})" if sizes else "")
