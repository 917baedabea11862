"""A target, and its installed runtime, which loads and runs models in a child process."""

from __future__ import annotations

import contextlib
import importlib.util
import inspect
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from .. import limits
from ..deadline import Deadline
from ..errors import InternalError, UsageError
from ..text import one_line
from . import versions
from .complaints import Complaint
from .worker import ChildLost, RunError, RunLimit, Worker, over_memory

if TYPE_CHECKING:
    import onnx

    from ..graph.view import Node

Feeds = Mapping[str, Any]
_T = TypeVar("_T")
_SMALL_MODEL = 1 << 22

_BITS_OF_FLOAT16 = 11


class Target:
    """A runtime that a model must fit. docs/writing-a-target.md explains the runner that calls it."""

    name: ClassVar[str]
    module: ClassVar[str]
    """What must be importable for the runtime to count as installed."""
    runner: ClassVar[str] = "runner.py"
    """The script beside the class that loads and runs a model."""
    newest_opset: ClassVar[int | None] = None
    """A known limit. The installed runtime is asked too, and the lower answer counts."""
    newest_ir_version: ClassVar[int | None] = None
    runs: ClassVar[bool] = True
    """False for a runtime that only builds a model here."""
    suspects: ClassVar[tuple[str, ...]] = ()
    """Operators that it is known to miscompute on some values. They are tried alone even in a model that passes."""
    operators: ClassVar[tuple[str, ...]] = ()
    """What it defines in the default domain beyond the spec."""
    implies: ClassVar[tuple[str, ...]] = ()
    """Targets that a model for this one must load in too."""
    options: ClassVar[Mapping[str, str]] = {}
    """What `--target-option` may set, with the defaults. The runner gets them in its request."""
    computes_in_float16: ClassVar[bool] = False
    needs_fixed_sizes: ClassVar[bool] = False
    prefers_fixed_sizes: ClassVar[bool] = False
    """It takes dynamic sizes in some models only, so a refusal of a dynamic one names the `--shape` to give."""
    seconds_per_node: ClassVar[float] = 0.0
    """For a slow converter, about what it takes for each node. It bounds the search on a dynamic model."""
    needs_tensor_inputs: ClassVar[bool] = False
    """It takes no model without inputs or with a scalar one, so such a part of a model says nothing alone."""
    max_rank: ClassVar[int | None] = None
    seconds_to_load: ClassVar[float] = limits.RUN_SECONDS
    """For a small model. One that takes longer is taken to hang."""
    unlike_its_users: ClassVar[str] = ""
    """How our runs differ from those with its default settings. The report says it."""
    is_baseline: ClassVar[bool] = False
    """Whether its values are what the others are held against."""
    only_reads: ClassVar[bool] = False
    """It never writes to a model's file or beside it, so it needs no copy."""

    @property
    def runner_path(self) -> Path:
        return Path(inspect.getfile(type(self))).with_name(self.runner)

    @property
    def refusal(self) -> str:
        """The rule name under which a node that it rejects is reported."""
        return f"{self.name}-rejects"

    @property
    def how_to_install(self) -> str:
        if type(self).__module__.startswith("fixer_rules."):
            return f"in a clone of onnx-fixer, run pip install '.[{self.name}]'"
        return f"install the package that has the module {self.module}"

    def read_error(self, message: str) -> Complaint:
        """`message` is the text of the runner's exception, and on further lines what the runtime printed."""
        return Complaint(one_line(message))

    def is_out_of_memory(self, message: str) -> bool:
        return any(sign in message for sign in ("bad_alloc", "Unable to allocate", "Failed to allocate"))

    def objection(self, node: Node, runtime: Runtime) -> str | None:
        """Why the runtime does not take the node, as far as is known without running anything."""
        return None

    def objection_to_options(self, runtime: Runtime) -> str | None:
        """Why the installed runtime cannot be tried with `runtime.options`, such as a chip that it does not know."""
        return None

    def is_suspect(self, node: Node) -> bool:
        """Which nodes of `suspects` are worth a probe."""
        return node.op in self.suspects

    def runs_whole_models(self, runtime: Runtime) -> bool:
        """False where it takes too long on this machine. Single nodes are still run."""
        return self.runs

    def seconds_per_element(self, runtime: Runtime) -> float:
        """For a slow emulator of float16, about what each computed element takes. It then runs fewer inputs."""
        return 0.0

    def is_emulated(self, runtime: Runtime) -> bool:
        """Then the time of a run says nothing about the device."""
        return False

    def how_it_was_tried(self, runtime: Runtime) -> str:
        """For the report, where that was not on the real thing."""
        return self.unlike_its_users

    def remarks(self, printed: str) -> list[str]:
        """Notes for the user, from what the runtime printed while it loaded a model that it takes."""
        return []

    def interface_notes(self, model: onnx.ModelProto, printed: str, outputs: Sequence[Any]) -> list[str]:
        """How a converter has changed the inputs and outputs of a model. `outputs` are those of one run."""
        return []

    def exported_files(self, file: Path) -> Sequence[Path]:
        """What `--export FILE` writes, first the file itself with the suffix that it must have.

        The runner's `load` is then asked to write them.
        """
        return ()

    def computes_in_float32(self, runtime: Runtime) -> bool:
        """Whether it computes doubles in float32 anyway, so that writing that out loses nothing."""
        return False

    def integer_bits(self, node: Node, runtime: Runtime) -> int | None:
        """The bits, without the sign, in which it computes the node's integers, if their type has more."""
        return None

    def exact_form(self, model: onnx.ModelProto, runtime: Runtime) -> onnx.ModelProto | None:
        """For a baseline that may miscompute the model on this machine: the same in a form that it gets right."""
        return None

    def abilities(self, runtime: Runtime) -> Any:
        """What its own rules may ask about the installed runtime, through `context.abilities(name)`."""
        return None

    def type_variables(self, runtime: Runtime) -> dict[tuple[str, str], list[list[str]]]:
        """By domain and name of each operator that it adds to the spec: the type variables of inputs and outputs."""
        return {}

    def places_of_type(self, node: Node, type_name: str, runtime: Runtime) -> tuple[list[int], list[int]]:
        """For an operator that it adds to the spec: the inputs that take this type, and the outputs that follow."""
        return [], []

    def conformed(self, got: Any, wanted: Any, runtime: Runtime) -> Any:
        """An output in the type and shape of `wanted`, for a runtime whose interface keeps neither."""
        return got


def is_importable(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


@dataclass(frozen=True)
class Budget:
    seconds: float
    memory: int
    size: int = 0
    run_seconds: float | None = None
    """For each run, where that gets less than a load."""

    @property
    def of_a_run(self) -> float:
        return self.seconds if self.run_seconds is None else min(self.run_seconds, self.seconds)

    @classmethod
    def for_size(cls, size: int) -> Budget:
        return cls(
            limits.RUN_SECONDS + limits.RUN_SECONDS_PER_GIB * size / (1 << 30),
            limits.RUN_BYTES + limits.RUN_BYTES_PER_MODEL_BYTE * size,
            size,
        )


@dataclass
class Runs:
    """What one model gave on each of several inputs."""

    runtime: Runtime
    load_error: RunError | None = None
    results: list[list[Any] | RunError] = field(default_factory=list)
    printed: str = ""
    """While the model was loaded."""
    seconds: dict[int, float] = field(default_factory=dict)
    """By index, how long each run took, if it was timed."""

    def outputs(self, index: int) -> list[Any] | None:
        found = self.results[index] if 0 <= index < len(self.results) else None
        return found if isinstance(found, list) else None

    def error(self, index: int) -> RunError | None:
        found = self.results[index] if 0 <= index < len(self.results) else None
        return self.load_error or (found if isinstance(found, RunError) else None)

    @property
    def is_over_limit(self) -> bool:
        return any(isinstance(result, RunLimit) for result in self.results)

    @property
    def ran(self) -> int:
        return sum(isinstance(result, list) for result in self.results)


class Runtime:
    def __init__(
        self, target: Target, python: str | None = None, worker: Worker | None = None, deadline: Deadline | None = None
    ) -> None:
        self.deadline, self.options = deadline or Deadline(), dict(target.options)
        self.target, self.python, self.name = target, python, target.name
        self.worker = worker or Worker(target.runner_path, python)
        self._loaded: tuple[Path, bool] | None = None
        self.answers = self.worker.answers
        """What was learnt about it."""
        self.asked_at = float("-inf")

    @cached_property
    def is_installed(self) -> bool:
        if self.python is not None and not self.version:
            raise UsageError(f"{self.python} cannot import {self.name}: {self.answers['import']}")
        return self.python is not None or is_importable(self.target.module)

    @cached_property
    def version(self) -> str:
        try:
            return str(self.call("version"))
        except RunError as error:
            self.answers["import"] = error.stderr.rpartition("\n")[2] or error
            return ""

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip() if self.python else self.name

    def integer_bits(self, node: Node) -> int | None:
        """Those that its target states. In float16 an integer that is cast to a float keeps 11."""
        is_rounded = self.target.computes_in_float16 and node.is_op("Cast", "CastLike")
        becomes_a_float = is_rounded and (kind := node.outputs[0].dtype) is not None and kind.kind == "f"
        return _BITS_OF_FLOAT16 if becomes_a_float else self.target.integer_bits(node, self)

    def form_to_run(self, model: onnx.ModelProto, *, exact: bool) -> onnx.ModelProto | None:
        """What it is given in the place of the model, if anything."""
        return self.target.exact_form(model, self) if exact else None

    def call(self, function: str, *arguments: object) -> Any:
        """Call a function of the target's runner."""
        return self._with_one_retry(partial(self._ask, "call", function, *arguments))

    def newest_opset(self, domain: str = "", at_most: int = 1 << 31) -> int:
        at_most = at_most if domain else min(at_most, self.target.newest_opset or at_most)
        return versions.newest_opset(self._loads_stamps if self.is_installed else None, domain, at_most)

    def newest_ir_version(self, at_most: int = 1 << 31) -> int:
        at_most = min(at_most, self.target.newest_ir_version or at_most)
        return versions.newest_ir_version(self._loads_stamps if self.is_installed else None, at_most)

    def _loads_stamps(self, stamps: versions.Stamps) -> bool:
        if stamps not in self.answers:
            model, feeds = versions.probe(stamps)
            self.answers[stamps] = self.run(model, [feeds], load_only=True).load_error is None
        return bool(self.answers[stamps])

    def complaint(self, error: RunError) -> Complaint:
        return self.target.read_error(f"{error}\n{error.stderr}".strip())

    def preload(self, model: onnx.ModelProto, path: Path, budget: Budget) -> None:
        """Load a file, with the optimizer off, for a `run` that follows."""
        self.run(model, path=path, budget=budget, optimize=False)

    def forget_model(self) -> None:
        """The file that it loaded last may change from now on."""
        self._loaded = None

    def run(
        self,
        model: onnx.ModelProto,
        feeds: Sequence[Feeds] = (),
        *,
        path: Path | None = None,
        budget: Budget | None = None,
        reload: bool = False,
        load_only: bool = False,
        **request: Any,
    ) -> Runs:
        """Load a model and run it on each of `feeds`.

        With `path` that file is loaded, and `model` only tells its interface. `reload` starts each run afresh,
        which restarts the random operators. The other keywords go to the runner.
        """
        weights = {tensor.name for tensor in model.graph.initializer}
        request["inputs"] = [info.name for info in model.graph.input if info.name not in weights]
        request["outputs"] = [info.name for info in model.graph.output]
        request["options"] = self.options
        request["operators"] = {node.op_type for node in model.graph.node}
        feeds = [_in_declared_types(model, each) for each in feeds]
        request["shapes"] = [{name: getattr(array, "shape", ()) for name, array in each.items()} for each in feeds]
        fed = feeds if self.target.runs and not load_only else ()
        with _file(model, path) as file:
            return self._with_one_retry(partial(self._runs, file, request, fed, budget or Budget.for_size(0), reload))

    def _runs(self, file: Path, request: dict[str, Any], feeds: Sequence[Feeds], budget: Budget, reload: bool) -> Runs:
        wanted = file, bool(request.get("optimize"))
        is_loaded, self._loaded = self._loaded == wanted, None
        runs = Runs(self)
        turns: Sequence[Feeds | None] = feeds or (None,)
        for each in turns:
            try:
                if reload or not (is_loaded and self.worker.is_alive):
                    seconds = self.target.seconds_to_load * (1 + budget.size / _SMALL_MODEL)
                    self._ask("load", str(file), request, budget.memory, seconds=min(seconds, budget.seconds))
                    runs.printed = self.worker.printed()
            except RunError as error:
                runs.load_error = error
                break
            is_loaded = True
            try:
                if each is not None and (request.get("timed") or len(runs.results) in request.get("timed_turns", ())):
                    outputs, runs.seconds[len(runs.results)] = self._ask("timed_run", each, seconds=budget.of_a_run)
                    runs.results.append(outputs)
                elif each is not None:
                    runs.results.append(self._ask("run", each, seconds=budget.of_a_run))
            except RunError as error:
                runs.results.append(error)
            if runs.is_over_limit:
                break
        if self.target.only_reads and runs.load_error is None and not reload:
            self._loaded = wanted
        return runs

    def _ask(self, method: str, *arguments: object, seconds: float = limits.RUN_SECONDS) -> Any:
        self.asked_at = time.monotonic()
        self.deadline.check()
        try:
            return self.worker.ask(method, *arguments, seconds=min(seconds, self.deadline.remaining))
        except RunError as error:
            self.deadline.check()
            if self.target.is_out_of_memory(str(error)):
                raise over_memory() from None
            raise

    def _with_one_retry(self, work: Callable[[], _T]) -> _T:
        with contextlib.suppress(ChildLost):
            return work()
        try:
            return work()
        except ChildLost as lost:
            message = f"our process for {self.name} failed twice, or was killed ({lost})"
            raise InternalError(f"{message}; that says nothing about the model") from None


@contextlib.contextmanager
def _file(model: onnx.ModelProto, path: Path | None) -> Iterator[Path]:
    if path is not None:
        yield path.absolute()
        return
    with tempfile.TemporaryDirectory(prefix="fix-", ignore_cleanup_errors=True) as folder:
        Path(folder, "model.onnx").write_bytes(model.SerializeToString())
        yield Path(folder, "model.onnx")


def _in_declared_types(model: onnx.ModelProto, feeds: Feeds) -> Feeds:
    """All versions of a model run on the same inputs, also where a demand has changed an input's type."""
    from ..graph import dtypes

    declared = {info.name: info.type.tensor_type.elem_type for info in model.graph.input}
    numbers = (
        name for name, array in feeds.items() if hasattr(array, "dtype") and declared.get(name) in dtypes.NUMBERS
    )
    retyped = (name for name in numbers if feeds[name].dtype != dtypes.to_numpy(declared[name]))
    return {**feeds, **{name: dtypes.converted(feeds[name], declared[name]) for name in retyped}}
