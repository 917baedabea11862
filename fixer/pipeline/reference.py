"""Opens the model of `--against`."""

from __future__ import annotations

from collections.abc import Callable

from ..errors import UsageError
from ..files.model_files import ModelFiles
from ..files.staging import Staging
from ..files.stored import StoredModel
from ..graph.build import build
from ..graph.view import Model
from ..legalize.legalizer import in_order
from ..options import Options
from ..precision.reference import Reference
from ..rewriter import registry
from ..rewriter.mend import Rewriter
from ..running.candidate import Candidate
from ..running.executor import Executor
from ..runtimes.installed import Runtimes
from ..signature import adapting, cutting, interface
from ..signature.adapting import Adapted


def opened(
    stored: StoredModel, adapted: Adapted, staging: Staging, runtimes: Runtimes, progress: Callable[[str], None]
) -> Reference:
    """With the repairs that it needs to run, and with the new interface as far as it has its names."""
    model = build(stored.proto, stored.filled)
    asked, rewriter = adapted.options, Rewriter(model, Options(verify="static"), runtimes)
    adapting.adapted(rewriter, _like(adapted, model))
    values = {value.name for value in model.main.definitions()}
    inputs = {port.value.name for port in model.main.inputs}
    outputs = tuple(name for name in asked.outputs if name in values)
    if asked.outputs and not outputs:
        raise UsageError("the reference has none of the values that --outputs names, so it cannot be compared")
    bindings = {name: value for name, value in asked.bindings.items() if name in inputs}
    options = Options(verify="static", outputs=outputs, bindings=bindings)
    rewriter.follow(options)
    repairs = (rule for rule in registry.chosen(options) if not rule.is_workaround)
    outcome = rewriter.mend(in_order([*cutting.rules_for(rewriter, options), *repairs]))
    executor = Executor(stored, ModelFiles(stored, staging), runtimes, progress)
    return Reference(Candidate.of_original(options, executor, outcome).after_repairs(outcome))


def _like(adapted: Adapted, reference: Model) -> Options:
    """Its inputs are paired with the model's by name, and a single one whatever its name is."""
    asked, main = adapted.options, reference.main
    taken = {value.name for scope in main.nested() for value in scope.definitions()}
    own = {port.value.name for port in (*main.inputs, *main.outputs)}
    former = {new: old for old, new in asked.renames.items()}
    outputs = tuple(former.get(name, name) for name in asked.outputs)
    kept = {*own, *outputs} & taken
    renames = {
        old: new for old, new in asked.renames.items() if old in kept and new not in taken - asked.renames.keys()
    }
    fed = [renames.get(port.value.name, port.value.name) for port in interface.fed_ports(reference)]
    pixels = fed if len(fed) == len(asked.pixels) == 1 else [name for name in asked.pixels if name in fed]
    return Options(renames=renames, pixels=tuple(pixels), preprocessing=asked.preprocessing, outputs=outputs)
