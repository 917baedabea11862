"""`--outputs` and `--set`: keeps what computes some values, and binds inputs to constants."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import onnx

from ..errors import UsageError
from ..files.stored import StoredModel
from ..graph import facts
from ..graph.dtypes import Array
from ..graph.edit import Edit
from ..graph.region import reads
from ..graph.view import Model, Port
from ..options import Options
from ..rewriter.context import Context
from ..rewriter.mend import Rewriter
from ..rewriter.rule import Meaning, ModelRule, Phase, Problem, Repair
from ..text import unknown_name
from . import interface, pinning
from .shared_sizes import Shared, SharedSize, array_for, shared_sizes, spread


def rules_for(rewriter: Rewriter, options: Options) -> list[ModelRule]:
    return [
        *[Outputs(options)] * bool(options.outputs),
        *([Bindings(options, shared_sizes(rewriter, options)), DecidedBranches()] if options.bindings else []),
    ]


def require_known_names(model: Model, options: Options) -> None:
    inputs = [port.value.name for port in interface.fed_ports(model)]
    for name in sorted(options.bindings.keys() - {*inputs, *options.optional_names}):
        raise UsageError(f"{unknown_name('input', name, inputs)} (the model has {', '.join(inputs) or 'none'})")
    values = {value.name for value in model.main.definitions()} if options.outputs else set()
    for name in (name for name in options.outputs if name not in values):
        node = next((node for node in model.main if node.name == name and node.outputs), None)
        hint = f"; that is a node, whose output is {node.outputs[0].name!r}" if node else ""
        raise UsageError(unknown_name("tensor of the main graph", name, values) + hint)


class Bindings(ModelRule):
    name = "set"
    order = Phase.REFUSAL

    def __init__(self, options: Options, shared: Shared) -> None:
        self._bindings, self._shared = options.bindings, shared

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        for port in interface.fed_ports(model):
            if (name := port.value.name) in self._bindings:
                repair = Repair(
                    f"make it the constant {self._bindings[name]}",
                    partial(self._bind, port),
                    meaning=Meaning.WHOLE_MODEL,
                )
                yield Problem("it is an input, and a value is given for it", repair, subject=name)

    def _bind(self, port: Port, edit: Edit) -> None:
        assert port.info is not None
        value, main = port.value, edit.model.main
        array, sizes = array_for(port.info, self._bindings[value.name]), self._shared.get(value.name)
        value.fact, edit.changes_facts = facts.UNKNOWN, True
        if sizes:
            inputs = {each.value.name: each.value for each in main.inputs}
            (maker,) = spread(array, sizes, inputs.__getitem__, edit.at_start(main).add, edit.constant).inputs
            maker.outputs[0] = value
        else:
            value.weight = onnx.numpy_helper.from_array(array)
            main.weights.append(value)
        if sizes or edit.model.proto.ir_version >= 4:
            value.is_input, value.claims = False, ()
            main.inputs.remove(port)


class DecidedBranches(ModelRule):
    name = "set"
    stage = "facts"
    order = Phase.PARAMETERS

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        yield from list(pinning.decided_branches(model, "the inputs that are set"))


class Outputs(ModelRule):
    name = "outputs"
    order = Phase.REFUSAL

    def __init__(self, options: Options) -> None:
        self._names = options.outputs

    def scan(self, model: Model, context: Context) -> Iterator[Problem]:
        if tuple(port.value.name for port in model.main.outputs) != self._names:
            repair = Repair(
                f"extract the subgraph that computes {', '.join(self._names)}", self._cut, meaning=Meaning.WHOLE_MODEL
            )
            yield Problem("other outputs are asked for", repair)

    def _cut(self, edit: Edit) -> None:
        main = edit.model.main
        values = {value.name: value for value in main.definitions()}
        former = {port.value.name: port for port in main.outputs}
        for port in main.outputs:
            port.value.exports -= 1
        main.outputs = [former.get(name) or Port(values[name], onnx.ValueInfoProto(name=name)) for name in self._names]
        for port in main.outputs:
            port.value.exports += 1
            port.value.claims += (port.info,) if port.info and port.value.name not in former else ()
        main.annotations = [port for port in main.annotations if port.value.name not in self._names]
        for node in reversed(list(main)):
            if not any(map(edit.is_read, node.outputs)):
                edit.remove(node)
        for value in (*(port.value for port in main.inputs), *main.weights):
            value.removed |= not edit.is_read(value)
        main.inputs = [port for port in main.inputs if not port.value.removed]
        edit.changes_facts = True


def baseline(
    stored: StoredModel, rewriter: Rewriter, options: Options, adapted: onnx.ModelProto | None
) -> onnx.ModelProto | None:
    """The original with the same inputs and outputs as the result, made apart from the rules. None if it has them.

    `adapted` is the original with other names or pixels, if it has got any.
    """
    if not options.outputs and not options.bindings:
        return None
    model = stored.skeleton(adapted)
    graph = model.graph
    bound = [info for info in graph.input if info.name in options.bindings]
    if not bound and options.outputs in ((), tuple(info.name for info in graph.output)):
        return None
    shared = shared_sizes(rewriter, options)
    for info in bound:
        array = array_for(info, options.bindings[info.name])
        if shared.get(info.name):
            _compute_input(graph, info, array, shared[info.name])
        else:
            graph.initializer.append(onnx.numpy_helper.from_array(array, info.name))
    if options.outputs:
        keep_only(graph, options.outputs)
    model.ir_version = max(model.ir_version, 4)
    return model


def _compute_input(
    graph: onnx.GraphProto, info: onnx.ValueInfoProto, array: Array, sizes: Mapping[int, SharedSize]
) -> None:
    nodes: list[onnx.NodeProto] = []

    def add(op: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(onnx.helper.make_node(op, inputs, [f"{info.name}/set/{len(nodes)}"], **attributes))
        return str(nodes[-1].output[0])

    spread(array, sizes, str, add, lambda each: add("Constant", value=onnx.numpy_helper.from_array(each)))
    nodes[-1].output[0] = info.name
    graph.input.remove(info)
    for node in reversed(nodes):
        graph.node.insert(0, node)


def keep_only(graph: onnx.GraphProto, outputs: tuple[str, ...], given: tuple[str, ...] = ()) -> None:
    """Cut the graph down to what computes `outputs` from its inputs and the values in `given`."""
    makers = {name: index for index, node in enumerate(graph.node) for name in node.output}
    needed, kept = dict.fromkeys(outputs), set[int]()
    pending = list(needed)
    for name in pending:
        if name in makers and name not in given and makers[name] not in kept:
            kept.add(makers[name])
            pending += reads(graph.node[makers[name]])
    read, made = set(pending), {name for index in kept for name in graph.node[index].output}
    declared = {info.name: info for info in graph.output}
    parts: dict[str, list[Any]] = {
        "node": [graph.node[index] for index in sorted(kept)],
        "input": [info for info in graph.input if info.name in read],
        "initializer": [tensor for tensor in graph.initializer if tensor.name in read],
        "value_info": [info for info in graph.value_info if info.name in made],
        "output": [declared.get(name, onnx.ValueInfoProto(name=name)) for name in outputs],
    }
    for field, items in parts.items():
        graph.ClearField(field)
        getattr(graph, field).extend(items)
