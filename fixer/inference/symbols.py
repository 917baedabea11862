"""The symbols of one model, and what is known about those that only a run tells."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable

import onnx

from ..graph.view import Scope
from ..sizes import algebra, expressions
from ..sizes.algebra import Dim, Expr
from ..sizes.solving import lower_bounds

PLACEHOLDERS = frozenset({"none", "null", "?", "-1", "*", "unk", "unknown", "dynamic", "dyn"})


def is_placeholder(name: str) -> bool:
    """Whether the name says "any size" and not "this size"."""
    return name.lower() in PLACEHOLDERS


class Symbols:
    def __init__(self) -> None:
        self.inputs: dict[Expr, None] = {}
        self.named: dict[str, Expr] = {}
        """The names that the model's inputs give to their dimensions."""
        self.bounds: dict[Expr, Dim] = {}
        """The largest size of a count."""
        self.instances: dict[Expr, tuple[Dim, Dim]] = {}
        """Two sizes that a branch's result or a loop's state takes."""
        self.sizes: set[Dim] = set()
        """Expressions that are the size of an axis, and so never negative."""
        self._inner: dict[Hashable, Expr] = {}
        self._uses: Counter[str] = Counter()
        self._reads_names = False
        self._assumed: dict[str, str] = {}
        self._lowest: dict[Expr, int] = {}

    def start(self, main: Scope) -> None:
        self.inputs, self.named = {}, {}
        self._reads_names = main.model.solved_conditions is not None
        self._assumed = main.model.assumed_names
        self._lowest = lower_bounds(main.model.solved_conditions or ())
        infos = [port.info for port in main.inputs if port.info]
        self._uses = Counter(dim.dim_param for info in infos for dim in info.type.tensor_type.shape.dim)

    def inner(self, key: Hashable) -> Expr:
        symbol = self._inner.get(key)
        if symbol is None:
            symbol = self._inner[key] = algebra.inner_symbol(f"?{len(self._inner) + 1}")
        return symbol

    def of_input(self, dim: onnx.TensorShapeProto.Dimension, place: str) -> Expr:
        name = dim.dim_param
        if name in self._assumed:
            symbol = self.named[name] = algebra.input_symbol(self._assumed[name])
            self.inputs[symbol] = None
            return symbol
        if self._reads_names and not name.isidentifier():
            free = {word: algebra.input_symbol(word) for word in re.findall(r"[A-Za-z_][\w.]*", name)}
            if free and (size := expressions.parse(name, free)) is not None:
                self.named |= {**free, name: size}
                self.inputs |= dict.fromkeys(free.values())
                return size
        if self._lowest and (lowest := self._lowest.get(algebra.input_symbol(name))):
            # Counted from its bound, a size decides the minima and maxima that it meets.
            symbol = algebra.derived_symbol(algebra.sub(algebra.input_symbol(name), lowest - 1))
            self.inputs[symbol], self.named[name] = None, algebra.add(symbol, lowest - 1)
            return self.named[name]
        if name and name != "?" and not (is_placeholder(name) and self._uses[name] > 1):
            symbol = self.named[name] = algebra.input_symbol(name)
        else:
            symbol = algebra.input_symbol(place)
            if name and name != "?":
                self.named.setdefault(name, symbol)
        self.inputs[symbol] = None
        return symbol

    def parsed(self, name: str) -> Dim | None:
        """What a name such as `past + seq` says, in the dimensions of the inputs."""
        return None if name.isidentifier() else expressions.parse(name, self.named)

    def is_size(self, dim: Dim) -> bool:
        return dim in self.sizes or algebra.at_least(dim, 0, smallest=0)
