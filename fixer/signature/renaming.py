"""`--rename`: gives inputs, outputs and dimensions other names, wherever the model uses them."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TypeVar

import onnx

from ..errors import UsageError
from ..files.protos import copied
from ..graph.edit import Edit
from ..graph.view import Model, Port
from ..inference.symbols import is_placeholder
from ..options import Options
from ..rewriter.rule import Meaning, Problem, Repair
from ..text import unknown_name

_T = TypeVar("_T")
_ARITHMETIC = re.compile(r"[-+*/(,]")


class Renaming:
    """All names change at once, so two may be swapped. Raises UsageError."""

    def __init__(self, model: Model, options: Options) -> None:
        ports = [port.value.name for port in (*model.main.inputs, *model.main.outputs) if port.value.weight is None]
        values = {value.name for scope in model.main.nested() for value in scope.definitions()}
        values |= {port.value.name for port in _declarations(model) if port.value.scope.root is model.main}
        interface = dict.fromkeys([*ports, *(name for name in options.outputs if name in values)])
        interface |= dict.fromkeys(port.value.name for port in model.main.inputs)
        dimensions = dict.fromkeys(name for port in _declarations(model) for name in _dimension_names(port))
        known = [*interface, *dimensions]
        due = _still_due(options, known, values)
        self.of_values = {old: new for old, new in due.items() if old in interface}
        self.of_dimensions = {old: new for old, new in due.items() if old in dimensions}
        self.done = {old: new for old, new in options.renames.items() if old not in known and new in known}
        """The model has the new name of each, and not the old one."""
        for old in filter(is_placeholder, self.of_dimensions):
            raise UsageError(
                f"{old!r} stands for any size, and a name would make all those one; name them with --shape"
            )
        for new in (new for new in self.of_dimensions.values() if not new[:1].isalpha() and new[:1] != "_"):
            raise UsageError(f"{new!r} is no name for a dimension; to give it a size, pass --pin")
        _require_no_clash("value", self.of_values, values)
        _require_no_clash("dimension", self.of_dimensions, set(dimensions))

    def problems(self) -> Iterator[Problem]:
        for kind, names, apply in (("", self.of_values, _values), ("dimension ", self.of_dimensions, _dimensions)):
            if names:
                action = "rename " + ", ".join(
                    f"the {kind}{old!r} to {new!r}" if kind else f"{old!r} to {new!r}" for old, new in names.items()
                )
                repair = Repair(action, partial(apply, names), meaning=Meaning.WHOLE_MODEL)
                yield Problem("other names are asked for", repair)

    def translated(self, options: Options) -> Options:
        """The other flags may use the old names or the new ones."""

        def value(name: str) -> str:
            return (self.done | self.of_values).get(name, name)

        def size(dim: _T) -> _T | str:
            return _renamed(dim, self.done | self.of_dimensions) if isinstance(dim, str) else dim

        def by_value(given: Mapping[str, _T]) -> dict[str, _T]:
            return {value(name): each for name, each in given.items()}

        def by_dimension(given: Mapping[str, _T]) -> dict[str, _T]:
            # A dimension without a name goes by its input and its axis.
            axes = ((name, *name.rpartition("[")) for name in given)
            return {str(size(value(head) + bracket + axis)): given[name] for name, head, bracket, axis in axes}

        return dataclasses.replace(
            options,
            renames=self.done | self.of_values,
            shapes=by_value({name: tuple(map(size, dims)) for name, dims in options.shapes.items()}),
            pins=by_dimension(options.pins),
            dims=by_dimension({name: size(each) for name, each in options.dims.items()}),
            usual_dims=by_dimension({name: size(each) for name, each in options.usual_dims.items()}),
            outputs=tuple(map(value, options.outputs)),
            pixels=tuple(map(value, options.pixels)),
            bindings=by_value(options.bindings),
            ranges=by_value(options.ranges),
            masks=by_value(options.masks),
            metrics=tuple(dataclasses.replace(bound, output=value(bound.output)) for bound in options.metrics),
        )


def _still_due(options: Options, known: list[str], values: set[str]) -> dict[str, str]:
    """A model that has the new names already is left as it is."""
    asked = {old: new for old, new in options.renames.items() if old != new or old not in known}
    gone = [old for old in asked if old not in asked.values()]
    if gone and set(known).isdisjoint(gone) and set(known).issuperset(asked.values()):
        return {}
    for old in (old for old, new in asked.items() if old not in known and new not in known):
        if old in options.optional_names:
            continue
        if old in values:
            raise UsageError(
                f"{old!r} is a value inside the model, and only inputs, outputs and dimensions are renamed"
            )
        hint = "; give --rename once for each pair" if "=" in old else ""
        raise UsageError(unknown_name("input, output or dimension", old, known) + hint)
    return {old: new for old, new in asked.items() if old in known}


def _require_no_clash(kind: str, names: Mapping[str, str], taken: set[str]) -> None:
    givers: dict[str, str] = {}
    for old, new in names.items():
        if new in taken and new not in names:
            raise UsageError(f"cannot rename {old!r} to {new!r}: the model has another {kind} of that name")
        if givers.setdefault(new, old) != old:
            raise UsageError(f"cannot rename both {givers[new]!r} and {old!r} to {new!r}")


def _declarations(model: Model) -> Iterator[Port]:
    ports = (port for scope in model.scopes() for port in (*scope.inputs, *scope.outputs, *scope.annotations))
    return (port for port in ports if port.info is not None)


def _dims(declared: onnx.TypeProto) -> Iterator[onnx.TensorShapeProto.Dimension]:
    kind = declared.WhichOneof("value") or ""
    if kind.endswith("tensor_type"):
        yield from getattr(declared, kind).shape.dim
    elif kind in ("sequence_type", "optional_type", "map_type"):
        yield from _dims(getattr(getattr(declared, kind), "value_type" if kind == "map_type" else "elem_type"))


def _dimension_names(port: Port) -> Iterator[str]:
    """With those inside a sum such as `past + length`."""
    for name in (dim.dim_param for dim in _dims(port.info.type) if dim.dim_param) if port.info else ():
        yield name
        yield from re.findall(r"[A-Za-z_][\w.]*(?![\w.(])", name) if _ARITHMETIC.search(name) else ()


def _renamed(name: str, names: Mapping[str, str]) -> str:
    if name in names or not _ARITHMETIC.search(name):
        return names.get(name, name)
    return re.sub(r"[\w.]+(?![\w.(])", lambda word: names.get(word[0], word[0]), name)


def _values(names: Mapping[str, str], edit: Edit) -> None:
    main = edit.model.main
    renamed = [value for value in dict.fromkeys(main.definitions()) if value.name in names]
    for node in (node for value in renamed for node in (*value.inputs, *value.readers)):
        edit.touch(node)
    for value in renamed:
        value.name = names[value.name]
        main.names[value.name] += 1
    for annotation in edit.model.proto.graph.quantization_annotation:
        annotation.tensor_name = names.get(annotation.tensor_name, annotation.tensor_name)


def _dimensions(names: Mapping[str, str], edit: Edit) -> None:
    for port in _declarations(edit.model):
        assert port.info is not None
        declared = copied(port.info.type)
        for dim in (dim for dim in _dims(declared) if dim.dim_param):
            dim.dim_param = _renamed(dim.dim_param, names)
        if declared != port.info.type:
            edit.declare(port, declared)
