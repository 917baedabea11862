"""Opens the model of `--against`."""

from __future__ import annotations

from collections.abc import Callable

from ..errors import UsageError
from ..files import stored as storage
from ..files.model_files import ModelFiles
from ..files.staging import Staging
from ..files.stored import Source
from ..graph.build import build
from ..legalize.legalizer import in_order
from ..options import Options
from ..precision.reference import Reference
from ..rewriter import registry
from ..rewriter.mend import Rewriter
from ..running.candidate import Candidate
from ..running.executor import Executor
from ..runtimes.installed import Runtimes
from ..signature import cutting


def opened(
    source: Source, asked: Options, staging: Staging, runtimes: Runtimes, progress: Callable[[str], None]
) -> Reference:
    """With the repairs that it needs to run, and with `--outputs` and `--set` as far as it has their names."""
    stored = storage.load(source)
    staging.protect_model(stored, "is the reference of --against")
    model = build(stored.proto, stored.filled)
    values, inputs = ({value.name for value in each} for each in (model.main.definitions(), stored.proto.graph.input))
    outputs = tuple(name for name in asked.outputs if name in values)
    if asked.outputs and not outputs:
        raise UsageError("the reference has none of the values that --outputs names, so it cannot be compared")
    bindings = {name: value for name, value in asked.bindings.items() if name in inputs}
    options = Options(verify="static", outputs=outputs, bindings=bindings)
    rewriter = Rewriter(model, options, runtimes)
    repairs = (rule for rule in registry.chosen(options) if not rule.is_workaround)
    outcome = rewriter.mend(in_order([*cutting.rules_for(rewriter, options), *repairs]))
    executor = Executor(stored, ModelFiles(stored, staging), runtimes, progress)
    return Reference(Candidate.of_original(options, executor, outcome).after_repairs(outcome))
