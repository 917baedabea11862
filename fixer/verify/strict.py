"""What `--strict` also refuses: a result about which too little is known."""

from __future__ import annotations

from collections.abc import Iterator

from ..graph.view import Node
from ..sizes import algebra, samples
from . import compare, running
from .bench import Bench


def verify(bench: Bench, *, checking: bool) -> None:
    log = bench.log
    for node, message in _single_sizes(bench):
        log.refuse("strict", message, "pin that size with --pin, or free it with --unsafe", node)
    if checking:
        for name, status in log.targets.items():
            if status.outcome == "not tried":
                log.refuse("strict", f"the model was not loaded in {name}", "install it, or leave --strict out")
        return
    if log.unchecked_rewrites:
        log.refuse("strict", "a rewrite could not be checked", "give its rule a meaning, or pass --ignore for it")
    if not log.has_run:
        log.refuse("strict", "the model was not run", "pass --inputs, with --verify run and an installed runtime")
        return
    outputs = [output for index in _usual(bench) for output in running.own_runs(bench).outputs(index) or ()]
    if outputs and not any(map(compare.is_informative, outputs)):
        node = bench.outputs[0].producer
        log.refuse("strict", "every output is empty, NaN or infinite", "pass --inputs on which it gives numbers", node)


def _usual(bench: Bench) -> list[int]:
    return [index for index, sample in enumerate(bench.samples) if not sample.is_stress and not sample.is_empty]


def _single_sizes(bench: Bench) -> Iterator[tuple[Node | None, str]]:
    outcome, pinned = bench.outcome, set[object]()
    for condition, node in outcome.context.conditions.items():
        if not (condition.certain and condition.on_inputs and condition.forces_size) or condition.symbols <= pinned:
            continue
        symbols = sorted(condition.symbols, key=str)
        found = [samples.choose(samples.spread(symbols, size), [condition]) for size in (1, 2, 9, 200)]
        is_product = len(symbols) > 1 and len(algebra.terms(condition.left)) == 1
        if (
            len({str(sizes) for sizes in found if sizes and (condition.relation == "==" or 1 not in sizes.values())})
            < 2
            or is_product
        ):
            pinned |= condition.symbols
            yield node, f"{' and '.join(map(str, symbols))} is declared dynamic, and this node needs {condition.brief}"
    if not bench.log.has_run:
        return
    runs = running.own_runs(bench)
    failed = [index for index in _usual(bench) if runs.error(index)]
    for symbol in outcome.symbols.inputs if failed else ():
        worked = {bench.samples[i].sizes.get(symbol) for i in _usual(bench) if runs.outputs(i) is not None}
        other = next((i for i in failed if bench.samples[i].sizes.get(symbol) not in worked), None)
        if symbol not in pinned and len(worked) == 1 and other is not None and (error := runs.error(other)):
            node_name = runs.runtime.complaint(error).node
            yield (
                bench.node_named(node_name),
                f"{symbol} is declared dynamic, and the model ran only where it is {next(iter(worked))}",
            )
