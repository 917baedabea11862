"""`--check`: the way of `fix` without the writing, for all targets together and for each alone."""

from __future__ import annotations

import dataclasses

from ..options import Options
from ..report.result import Result
from ..rewriter import registry
from ..runtimes.installed import Runtimes
from . import driver
from .work import Job


def check(job: Job, runtimes: Runtimes) -> Result:
    """The findings and the verdict are those for all targets together."""
    job = dataclasses.replace(job, checking=True)
    together, targets = driver.run(job, runtimes), job.options.runtime_targets
    # Devices in float16 get inputs of their own, so only among like targets do the runs for all stand for each.
    are_alike = len({runtimes.of(name).target.computes_in_float16 for name in targets}) == 1
    if len(targets) < 2 or (together.sound and are_alike):
        return together
    # A repair or a refusal for one target says nothing about another.
    jobs = (dataclasses.replace(job, options=_for_one(job.options, name), reproducer=None) for name in targets)
    checks = [each for alone in jobs for each in driver.run(alone, runtimes).target_checks]
    return dataclasses.replace(together, target_checks=tuple(checks))


def _for_one(options: Options, target: str) -> Options:
    """Without the settings and the rules of the other targets."""
    alone = dataclasses.replace(
        options,
        targets=(target,),
        pythons={name: path for name, path in options.pythons.items() if name == target},
        target_options={key: each for key, each in options.target_options.items() if key.startswith(f"{target}.")},
    )

    def usable(rules: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(n for n in rules if n in registry.lowerings() or registry.named(n).target in alone.rule_targets)

    return dataclasses.replace(
        alone, select=options.select and usable(options.select), extend_select=usable(options.extend_select)
    )
