"""Corrects the declared sizes that inference cannot judge and a run refutes."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from functools import partial
from typing import Any

from ..graph.edit import Edit
from ..graph.facts import declared_text
from ..graph.view import Port
from ..rewriter.rule import Problem, Repair
from ..sizes import algebra
from . import running
from .bench import Bench


def refuted_declarations(bench: Bench) -> Iterator[Problem]:
    main, runs = bench.outcome.model.main, running.own_runs(bench)
    ports = [port for port in (*main.outputs, *main.annotations) if port.value.producer and _is_doubtful(bench, port)]
    usual = [
        i for i, s in enumerate(bench.samples) if runs.outputs(i) is not None and not s.is_stress and not s.is_empty
    ]
    if not ports or not usual:
        return
    inner = list(dict.fromkeys(port.value.name for port in ports if not port.value.exports))
    feeds = [bench.samples[index].feeds for index in usual]
    probed = bench.evaluate(bench.region.with_shapes_of(inner), feeds) if inner else [[]] * len(usual)
    seen: list[dict[str, Any]] = []
    for index, shapes in zip(usual, probed):
        outputs = zip(bench.outputs, runs.outputs(index) or ())
        seen.append({v.name: a.shape for v, a in outputs if hasattr(a, "shape")} | dict(zip(inner, shapes or ())))
    for port in ports:
        assert port.info is not None
        declared, example = copy.deepcopy(port.info.type), None
        for index, shapes in zip(usual, seen):
            shape, dims = shapes.get(port.value.name), declared.tensor_type.shape.dim
            if shape is None:
                continue
            sizes = {name: bench.samples[index].sizes.get(s) for name, s in bench.outcome.symbols.named.items()}
            parsed = {dim.dim_param: bench.outcome.symbols.parsed(dim.dim_param) for dim in dims if dim.dim_param}
            sizes |= {name: None for name, meant in parsed.items() if meant is not None}
            if len(shape) != len(dims):
                # A rank that changes from run to run cannot be declared at all.
                if len({len(each.get(port.value.name, shape)) for each in seen}) == 1:
                    del dims[:]
                    dims.extend(type(declared.tensor_type.shape).Dimension() for _ in shape)
                    example = shape
                continue
            for dim, size in zip(dims, shape):
                if (dim.dim_value if dim.HasField("dim_value") else sizes.get(dim.dim_param)) not in (None, size):
                    dim.ClearField("value")
                    example = shape
        if example is not None:
            message = f"it is declared {declared_text(port.info.type)}, and a run gives {list(map(int, example))}"
            repair = Repair(
                f"declare it {declared_text(declared)}", partial(Edit.declare, port=port, declared=declared)
            )
            yield Problem(message, repair, subject=port.value.name)


def _is_doubtful(bench: Bench, port: Port) -> bool:
    """Whether it declares a number, or an input's size, where only a run tells."""
    if port.info is None or port.value.removed or not port.info.type.tensor_type.HasField("shape"):
        return False
    dims, shape, named = port.info.type.tensor_type.shape.dim, port.value.fact.shape, bench.outcome.symbols.named
    if shape is None or port.value.exports:
        return bool(port.value.exports)
    return any(
        (stated.HasField("dim_value") or stated.dim_param in named) and not algebra.on_inputs(dim)
        for stated, dim in zip(dims, shape)
    )
