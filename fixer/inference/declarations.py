"""Holds what a model declares against the facts. A declaration is false only if some sizes show it to be."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import onnx

from ..files.protos import copied
from ..graph import facts
from ..graph.facts import ASSUMED, FAULTY, Fact
from ..graph.view import Model, Port, Scope
from ..sizes import algebra, samples
from ..sizes.algebra import Dim
from ..sizes.conditions import Condition, decide
from .symbols import Symbols

Dimension = onnx.TensorShapeProto.Dimension
_SAMPLE_SIZES = (2, 11, 96, 1021)


def disagreement(declared: onnx.TypeProto, fact: Fact, symbols: Symbols) -> int:
    """A quick measure for weighing repairs: 2 for a wrong type or rank, 1 for a wrong size."""
    tensor = declared.tensor_type
    if tensor.elem_type and fact.dtype and fact.kind == "tensor" and tensor.elem_type != fact.dtype:
        return 2
    if fact.shape is None or not tensor.HasField("shape"):
        return 0
    if len(tensor.shape.dim) != len(fact.shape):
        return 2
    for stated, dim in zip(tensor.shape.dim, fact.shape):
        said = stated.dim_value if stated.dim_value > 0 else symbols.named.get(stated.dim_param)
        if said is not None and said != dim and (isinstance(dim, int) or algebra.is_input_symbol(dim)):
            return 1
    return 0


class Declarations:
    def __init__(self, model: Model, symbols: Symbols, conditions: Sequence[Condition]) -> None:
        self._model = model
        self._symbols = symbols
        self._conditions = conditions
        self._samples: dict[tuple[Dim, ...], list[samples.Sizes]] = {}
        self._verdicts: dict[tuple[Dim, Dim, tuple[Dim, ...]], bool] = {}
        self._invented: dict[Dim, str] = {}
        self._free_names = self._unused_names()

    def _unused_names(self) -> Iterator[str]:
        taken = {
            dim.dim_param
            for scope in self._model.scopes()
            for port in (*scope.inputs, *scope.outputs, *scope.annotations)
            if port.info is not None
            for dim in port.info.type.tensor_type.shape.dim
        }
        # tract reads any other name as a size of its own, and this form as "unknown".
        yield from (name for number in itertools.count() if (name := f"unk__{number}") not in taken)

    def name_of(self, dim: Dim) -> str | None:
        if algebra.is_input_symbol(dim):
            name = algebra.text(dim)
            return name if self._symbols.named.get(name) == dim else None
        if dim not in self._invented:
            self._invented[dim] = next(self._free_names)
        return self._invented[dim]

    def declaration(self, fact: Fact) -> onnx.TypeProto:
        # The elements of a sequence may differ in size, so theirs stay unnamed.
        return facts.to_type(fact, self.name_of if fact.element is None else lambda _: None)

    def corrections(self) -> Iterator[tuple[Scope, Port, onnx.TypeProto]]:
        for scope in self._model.scopes():
            if scope.is_dead:
                continue
            guards = _guards(scope)
            names: list[dict[str, Dim]] = [dict(self._symbols.named) for _ in scope.visits or [{}]]
            # A model repeats a few pairs of a declaration and a fact many times.
            known: dict[Hashable, onnx.TypeProto | None] = {}
            for port in (*(scope.inputs if scope.parent else ()), *scope.outputs, *scope.annotations):
                if port.info is None or port.value.removed or not port.value.is_defined:
                    continue
                stated = port.info.type
                seen = [visit.get(port.value, facts.UNKNOWN) for visit in scope.visits] or [port.value.fact]
                # Names are only ever added, so their number tells whether they are still the same.
                key = stated.SerializeToString(), *map(_without_elements, seen), *map(len, names)
                if key not in known:
                    known[key] = self._correction(stated, seen, names, guards)
                if (corrected := known[key]) is not None:
                    yield scope, port, copied(corrected)

    def _correction(
        self, stated: onnx.TypeProto, seen: list[Fact], names: list[dict[str, Dim]], guards: tuple[Dim, ...]
    ) -> onnx.TypeProto | None:
        """For each call of the scope, `seen` has the fact, and `names` what each dimension's name has meant so far."""
        if any(fact.marks & FAULTY for fact in seen):
            return None
        corrected = None
        for fact, bound in zip(seen, names):
            corrected = self._corrected(corrected or stated, fact, bound, guards, shared=len(seen) > 1) or corrected
        if corrected is not None and len(seen) > 1:
            _drop_what_differs(corrected, seen)
        return None if corrected == stated else corrected

    def _corrected(
        self, stated: onnx.TypeProto, fact: Fact, names: dict[str, Dim] | None, guards: tuple[Dim, ...], *, shared: bool
    ) -> onnx.TypeProto | None:
        kind = (stated.WhichOneof("value") or "").removesuffix("_type")
        if not kind or fact.kind in ("unknown", "opaque") or kind == "sparse_tensor":
            return None
        if kind != fact.kind:
            lenient = "optional" in (kind, fact.kind) or fact.type_name is None
            return None if lenient else self.declaration(fact)
        if fact.element is not None:
            return self._corrected_container(stated, fact, fact.element, guards)
        return self._corrected_tensor(stated, fact, names, guards, shared=shared)

    def _corrected_container(
        self, stated: onnx.TypeProto, fact: Fact, element: Fact, guards: tuple[Dim, ...]
    ) -> onnx.TypeProto | None:
        result = copied(stated)
        holder = getattr(result, f"{fact.kind}_type")
        contents = holder.value_type if fact.kind == "map" else holder.elem_type
        element = element if fact.items != () else Fact(element.dtype)
        if (inner := self._corrected(contents, element, None, guards, shared=True)) is not None:
            contents.CopyFrom(inner)
        if fact.kind == "map" and holder.key_type != fact.dtype:
            holder.key_type = fact.dtype
        return None if result == stated else result

    def _corrected_tensor(
        self, stated: onnx.TypeProto, fact: Fact, names: dict[str, Dim] | None, guards: tuple[Dim, ...], *, shared: bool
    ) -> onnx.TypeProto | None:
        tensor = stated.tensor_type
        has_wrong_type = bool(tensor.elem_type and fact.dtype and tensor.elem_type != fact.dtype)
        shape = fact.shape if tensor.HasField("shape") else None
        has_wrong_rank = shape is not None and len(shape) != len(tensor.shape.dim)
        wrong_axes = [] if has_wrong_rank else self._false_axes(tensor.shape.dim, shape, fact, names, guards)
        if not (has_wrong_type or has_wrong_rank or wrong_axes):
            return None
        result = copied(stated)
        if has_wrong_type:
            result.tensor_type.elem_type = fact.dtype
        if has_wrong_rank:
            self._write_anew(result.tensor_type.shape.dim, shape or (), names or {}, shared=shared)
        for axis in wrong_axes:
            self._write(result.tensor_type.shape.dim[axis], shape and shape[axis], None, shared=shared)
        return result

    def _false_axes(
        self, dims: Any, shape: facts.Shape | None, fact: Fact, names: dict[str, Dim] | None, guards: tuple[Dim, ...]
    ) -> list[int]:
        if shape is None:
            return [axis for axis, dim in enumerate(dims) if dim.dim_value < 0]
        assumed = bool(fact.marks & ASSUMED)
        return [
            axis for axis, dim in enumerate(dims) if self._is_false(dim, shape[axis], names, guards, assumed=assumed)
        ]

    def _write_anew(self, dims: Any, shape: facts.Shape, names: dict[str, Dim], *, shared: bool) -> None:
        """A name that stood for one of the sizes stays."""
        kept = {names[dim.dim_param]: dim.dim_param for dim in dims if dim.dim_param in names}
        del dims[:]
        for dim in shape:
            self._write(dims.add(), dim, kept.get(dim), shared=shared)

    def _write(self, stated: Dimension, dim: Dim | None, name: str | None, *, shared: bool) -> None:
        stated.ClearField("value")
        if isinstance(dim, int):
            stated.dim_value = dim
        elif dim is not None and not shared and (name := name or self.name_of(dim)):
            stated.dim_param = name

    def _is_false(
        self, stated: Dimension, dim: Dim, names: dict[str, Dim] | None, guards: tuple[Dim, ...], *, assumed: bool
    ) -> bool:
        name = stated.dim_param
        if not name:
            if not stated.HasField("dim_value") or stated.dim_value == dim:
                return False
            return stated.dim_value < 0 or self._differ(stated.dim_value, dim, guards)
        if name == "?" or names is None or (assumed and not algebra.is_input_symbol(dim)):
            return False
        # `past + seq` is right for that sum, even where an input has a dimension of this name.
        if self._symbols.parsed(name) == dim:
            return False
        meant = names.setdefault(name, dim)
        return meant != dim and self._differ(meant, dim, guards)

    def _differ(self, stated_as: Dim, dim: Dim, guards: tuple[Dim, ...]) -> bool:
        if isinstance(stated_as, int) and isinstance(dim, int):
            return stated_as != dim
        key = stated_as, dim, guards
        if key not in self._verdicts:
            bound = self._symbols.bounds.get(dim)
            pairs: list[Any] = [
                (algebra.evaluate(stated_as, sizes), algebra.evaluate(dim if bound is None else bound, sizes))
                for sizes in self._sizes(guards)
            ]
            self._verdicts[key] = any(a != b if bound is None else a > b for a, b in pairs if None not in (a, b))
        return self._verdicts[key]

    def _sizes(self, guards: tuple[Dim, ...]) -> list[samples.Sizes]:
        """Sizes at which the model runs and the guarded scope is entered."""
        if guards not in self._samples:
            entered = [decide(">=", guard, 1) for guard in guards]
            conditions = [*self._conditions, *(c for c in entered if isinstance(c, Condition))]
            inputs = list(self._symbols.inputs)
            chosen = (samples.choose(samples.spread(inputs, size), conditions) for size in _SAMPLE_SIZES)
            self._samples[guards] = [
                self._with_instances(s, which) for s in chosen if s is not None for which in (0, 1)
            ]
        return self._samples[guards]

    def _with_instances(self, sizes: samples.Sizes, which: int) -> samples.Sizes:
        sizes = dict(sizes)
        for symbol, instances in self._symbols.instances.items():
            if (size := algebra.evaluate(instances[which], sizes)) is not None:
                sizes[symbol] = size
        return sizes


def _without_elements(fact: Fact) -> Hashable:
    """Equal for tensors that call for the same declaration. Any other fact equals only itself."""
    return (fact.dtype, fact.shape, fact.marks) if fact.kind == "tensor" and fact.element is None else fact


def _guards(scope: Scope | None) -> tuple[Dim, ...]:
    if scope is None:
        return ()
    return _guards(scope.parent) + (() if isinstance(scope.guard, int | None) else (scope.guard,))


def _drop_what_differs(declared: onnx.TypeProto, seen: list[Fact]) -> None:
    """A declaration in a function must hold for every call."""
    if not declared.HasField("tensor_type"):
        return
    if len({fact.dtype for fact in seen}) > 1:
        declared.ClearField("value")
    elif len({fact.rank for fact in seen}) > 1:
        declared.tensor_type.ClearField("shape")
    else:
        for stated, *dims in zip(declared.tensor_type.shape.dim, *(fact.shape or () for fact in seen)):
            if len(set(dims)) > 1:
                stated.ClearField("value")
