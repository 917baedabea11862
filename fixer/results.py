"""What the library returns."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import onnx

    from .graph.change import Change

Status = Literal["repaired", "refused", "unsafe", "note"]
TargetOutcome = Literal["runs", "builds", "loads", "fails", "not tried"]
TargetVerdict = Literal["sound", "repairable", "refused", "unfinished"]
Assurance = Literal["compared", "checked", "run", "not run"]


@dataclass(frozen=True)
class ShownChange:
    """A change as text, which can leave the process that holds its graph."""

    before: tuple[str, ...]
    after: tuple[str, ...]
    pictures: tuple[str, ...]


@dataclass(frozen=True)
class Finding:
    """One fault, or a note. The status `unsafe` means that a repair exists and was not allowed."""

    rule: str
    status: Status
    message: str
    """What was found, and what was expected."""
    action: str
    """What was done, or what the user can do."""
    node: str = ""
    operator: str = ""
    scope: str = ""
    """Empty for the main graph."""
    caution: str = ""
    """How an unsafe repair changes results."""
    _change: Change | None = field(default=None, repr=False, compare=False)
    _shown: ShownChange | None = field(default=None, repr=False, compare=False)

    def __getstate__(self) -> dict[str, object]:
        """The changed nodes belong to a graph that stays in its process."""
        return vars(self) | {"_change": None}

    @property
    def remains(self) -> bool:
        return self.status in ("refused", "unsafe")


@dataclass(frozen=True)
class Comparison:
    """One run of the result, held against a baseline."""

    subject: str
    baseline: str
    sizes: Mapping[str, int]
    largest_difference: float | None
    """None where only shapes and types were compared."""
    matches: bool
    values: int = 0
    """How many its outputs hold."""
    compared_values: int = 0
    """Those that no excuse left out."""


@dataclass(frozen=True)
class Excuse:
    """A row of the verdict's table that let a difference pass, or left values out."""

    name: str
    description: str
    values: int


@dataclass(frozen=True)
class Measurement:
    """One metric of one output, over all the samples."""

    subject: str
    baseline: str
    output: str
    metric: str
    value: float | None
    """The mean over the samples. None where it is not finite."""
    worst: float | None
    """On a single sample. None for `top1`."""
    samples: int
    """Rows, or for `top1` the positions at which a class is chosen."""
    given: bool
    """Whether they are the user's."""
    bound: float | None
    holds: bool


@dataclass(frozen=True)
class MendingStep:
    """One mix of precisions that the search tried, on the samples that it may see."""

    title: str
    metric: str
    value: float | None
    """Of the output that is furthest from its bound. None where it is not finite."""
    bound: float
    bytes: int
    seconds: float
    """Of one run in the baseline's runtime, with its optimizer on."""
    is_chosen: bool = False
    relative_time: float | None = None
    """Its run time as a multiple of the reference's, estimated from the kernels that the optimizer leaves."""


@dataclass(frozen=True)
class TargetStatus:
    """How the result did in one target."""

    name: str
    version: str
    outcome: TargetOutcome
    needed_repairs: bool = False
    """Whether it rejected or miscomputed the model before the legalizer's repairs."""


@dataclass(frozen=True)
class TargetCheck:
    """What `fix` would do with the model for one target alone: a cell of the table of `--check`."""

    name: str
    version: str
    verdict: TargetVerdict
    """`sound` means that it would be written unchanged, and `unfinished` that a limit ended the check."""
    outcome: TargetOutcome
    """How far the model came in the target, after any repairs."""
    mode: str
    """What was asked for: `static`, `load` or `run`."""
    causes: tuple[str, ...]
    """The faults that remain, or else the repairs that are due, or else the checks that passed."""
    unchecked: tuple[str, ...]


@dataclass(frozen=True)
class Part:
    """One of the two models of `--rest`. A share is None where neither has any."""

    role: Literal["front", "rest"]
    path: str
    nodes: int
    operations: int
    """Of arithmetic, in one run. A multiply-add counts as two."""
    arithmetic_share: float | None
    weight_bytes: int
    weights_share: float | None
    sizes: Mapping[str, int]
    """Of the dynamic dimensions, at which the operations were counted."""
    is_guessed: bool
    """The count rests on a size or a number of turns that only a run tells."""


@dataclass(frozen=True)
class Precision:
    """How much of a converted model has the half type. A share is None where there is nothing in either type."""

    type: str
    weights_share: float | None
    """Of the stored numbers in float32 or the half type."""
    arithmetic_share: float | None
    products: int
    """The matrix products, convolutions, recurrent and attention nodes in the half type."""
    products_in_float32: int
    casts: int
    """Between the two types."""


@dataclass(frozen=True)
class ValueDrift:
    """How far one value is from its twin in the reference model."""

    value: str
    node: str
    operator: str
    largest_difference: float | None
    """None where it is not finite, like the next three."""
    relative_error: float | None
    cosine: float | None
    added_error: float | None
    """The relative error when its node reads the reference's values."""


@dataclass(frozen=True)
class Divergence:
    """The comparison with a reference model."""

    reference: str
    outputs: tuple[ValueDrift, ...]
    values: tuple[ValueDrift, ...]
    """The inner values that have a twin, in the order of the graph."""
    culprits: tuple[ValueDrift, ...]
    """On a mismatch, the first node that adds the error, and then the next few by their share."""


@dataclass(frozen=True)
class Cost:
    """What a change costs. Constants do not count as nodes, and the bytes include external data."""

    nodes_before: int
    nodes_after: int
    bytes_before: int
    bytes_after: int
    seconds_before: float | None
    """Of one run in `runtime`, with its optimizer on. None where it does not run there, or was not timed."""
    seconds_after: float | None
    runtime: str | None = None
    """A target that really runs on this machine, or else the baseline's runtime."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """Of the dynamic dimensions in that run."""


@dataclass(frozen=True)
class Verification:
    mode: Literal["none", "static", "run"] = "none"
    checks: tuple[str, ...] = ()
    """What was done and passed."""
    comparisons: tuple[Comparison, ...] = ()
    unchecked: tuple[str, ...] = ()
    """What could not be checked, and why."""
    failures: tuple[str, ...] = ()
    assurance: Assurance = "not run"
    """The most that is known: `compared` with a baseline, each rewrite `checked`, only `run`, or `not run`."""
    checked_rewrites: int = 0
    unchecked_rewrites: int = 0
    targets: tuple[TargetStatus, ...] = ()
    divergence: Divergence | None = None
    whole_model_rewrites: int = 0
    """Those that only the runs of the whole model check. The other two counts leave them out."""
    measurements: tuple[Measurement, ...] = ()
    mending: tuple[MendingStep, ...] = ()
    excuses: tuple[Excuse, ...] = ()
    compared_share: float | None = None
    """Of the values in all comparisons, the share that no excuse left out. None where there are none."""

    @property
    def passed(self) -> bool:
        return self.mode != "none" and not self.failures


@dataclass(frozen=True, repr=False)
class Record:
    """The data of a result. The reports read this."""

    source: str
    destination: Path | None
    """The file that was written."""
    findings: tuple[Finding, ...]
    conditions: tuple[str, ...]
    """What the model needs of its inputs' sizes, and of their values where integers are narrowed."""
    verification: Verification
    ok: bool
    """No fault remains after the repairs, and verification passed."""
    _model: Callable[[], onnx.ModelProto] = field(compare=False)
    _hashes: Callable[[], tuple[str | None, str | None]] = field(compare=False)
    _checking: bool = False
    interface_changes: tuple[str, ...] = ()
    """Each input or output whose type or rank is not as it was declared."""
    cost: Cost | None = field(default=None, compare=False)
    """None unless the model changed and passed."""
    target_checks: tuple[TargetCheck, ...] = ()
    """Of a check: one for each target."""
    parts: tuple[Part, ...] = ()
    """With `--rest`: the front and the rest."""
    precision: Precision | None = None
    """With `--precision`. The parts that stay in float32 are among the findings."""
    exported: tuple[Path, ...] = ()
    """With `--export`: the runtime's own files that were written."""

    @cached_property
    def model(self) -> onnx.ModelProto:
        """The model after the repairs, with all its weights. It is read on first use."""
        return self._model()

    @cached_property
    def repairs(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.status == "repaired")

    @property
    def changed(self) -> bool:
        return bool(self.repairs)

    @property
    def sound(self) -> bool:
        """The model needed no repair."""
        return self.ok and not self.changed

    def __getstate__(self) -> dict[str, object]:
        """A written model is read again from its file, and any other is sent along."""
        state = {item.name: getattr(self, item.name) for item in fields(self)}
        reader = partial(_read, self.destination.absolute()) if self.destination else partial(copy.copy, self.model)
        return state | {"_model": reader, "_hashes": partial(tuple, self._hashes())}


def _read(path: Path) -> onnx.ModelProto:
    import onnx

    return onnx.load(path)


@dataclass(frozen=True)
class ValueType:
    """A dimension is a number, an expression of the inputs' dimensions, or None where only a run tells."""

    type: str | None
    """As ONNX's schemas spell it, such as `tensor(float)`."""
    shape: tuple[int | str | None, ...] | None


@dataclass(frozen=True)
class Inferred:
    values: Mapping[str, ValueType]
    """The values of the main graph."""
    scopes: Mapping[str, Mapping[str, ValueType]]
    """The values of each subgraph and function, by a description of its place."""
    conditions: tuple[str, ...]
    notes: tuple[str, ...]
    """Faults and unknown operators, behind which less is known."""
    _sizes: Callable[[str, Mapping[str, int]], tuple[int | None, ...] | None] = field(repr=False, compare=False)

    def shape_at(self, name: str, sizes: Mapping[str, int]) -> tuple[int | None, ...] | None:
        """The shape of a value of the main graph when the inputs' dimensions have these sizes."""
        return self._sizes(name, sizes)
