"""Counts the arithmetic of one run from the facts. A multiply-add is two operations, and moving data is none."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from ..graph.facts import FED, RANDOM
from ..graph.view import Node, Scope, Value
from ..sizes import algebra
from ..sizes.algebra import Expr
from .operators import Trait, has_trait

GUESSED_SIZE = 100
"""For a size or a number of turns that only a run tells."""

_ONLY_MOVE = frozenset(
    {
        *("Constant", "ConstantOfShape", "Shape", "Size", "Split", "Tile", "Pad", "DepthToSpace", "SpaceToDepth"),
        *("Gather", "GatherElements", "GatherND", "Compress", "ScatterND", "ScatterElements", "Dropout"),
        *("SequenceAt", "SequenceConstruct", "SequenceEmpty", "SequenceInsert", "SequenceErase", "SequenceLength"),
        *("SplitToSequence", "ConcatFromSequence"),
    }
)
# By operator, the input that holds the kernels.
_CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "FusedConv": 1, "DeformConv": 1, "QLinearConv": 3}
_PRODUCTS = frozenset(
    {
        *("MatMul", "MatMulInteger", "QLinearMatMul", "Gemm", "FusedGemm", "QGemm", "FusedMatMul"),
        *("MatMulNBits", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"),
    }
)
_RECURRENT = frozenset({"RNN", "GRU", "LSTM", "DynamicQuantizeLSTM"})
_ATTENTION = frozenset({"Attention", "QAttention", "MultiHeadAttention", "GroupQueryAttention"})


@dataclass(frozen=True)
class Arithmetic:
    operations: int
    is_guessed: bool
    """`GUESSED_SIZE` stood in somewhere."""


def has_multiply_adds(node: Node) -> bool:
    kinds = (_CONVOLUTIONS, _PRODUCTS, _RECURRENT, _ATTENTION, ("ConvTranspose", "Einsum"))
    return not node.function and any(node.op in kind for kind in kinds)


def count(
    nodes: Iterable[Node], sizes: Mapping[Expr, int], is_counted: Callable[[Node], bool] = lambda _: True
) -> Arithmetic:
    """With their bodies and functions, at these sizes of the inputs. What a runtime computes once is left out."""
    counter = _Counter(sizes, is_counted)
    operations = counter.of_nodes(nodes)
    return Arithmetic(operations, counter.is_guessed)


class _Counter:
    def __init__(self, sizes: Mapping[Expr, int], is_counted: Callable[[Node], bool]) -> None:
        self._sizes, self._is_counted = sizes, is_counted
        self._of_functions: dict[Scope, int] = {}
        self.is_guessed = False

    def of_nodes(self, nodes: Iterable[Node]) -> int:
        return sum(map(self._of_node, nodes))

    def _of_node(self, node: Node) -> int:
        if function := node.function:
            # A function holds the facts of its last call, which stand for all.
            if function not in self._of_functions:
                self._of_functions[function] = 0
                self._of_functions[function] = self.of_nodes(function)
            return self._of_functions[function]
        if node.bodies:
            return self._turns(node) * max(self.of_nodes(body) for body in node.bodies)
        is_constant = node.scope.owner is None and not any(v.fact.marks & (FED | RANDOM) for v in node.outputs)
        if is_constant or node.op in _ONLY_MOVE or has_trait(node.op, Trait.MOVES_ELEMENTS):
            return 0
        if not self._is_counted(node):
            return 0
        if (multiply_adds := self._multiply_adds(node)) is not None:
            return 2 * multiply_adds
        if window := node.attr("kernel_shape"):
            return self._elements(node.outputs[0]) * int(math.prod(window))
        return max(map(self._elements, (*node.inputs[:1], *node.outputs)))

    def _turns(self, node: Node) -> int:
        if node.op == "If":
            return 1
        if node.op == "Scan" and (shape := self._shape(node.inputs[-1])):
            return shape[(node.integers("scan_input_axes") or [0])[-1]]
        limit = node.input(0) if node.op == "Loop" else None
        known = None if limit is None or limit.fact.value is None else limit.fact.value.ravel().tolist()[0]
        turns = None if known is None else algebra.evaluate(known, self._sizes)
        # Exporters write "while" as a huge limit.
        return self._guess() if turns is None or turns >= (1 << 31) - 1 else max(turns, 0)

    def _multiply_adds(self, node: Node) -> int | None:
        """None for a node that has none, or whose ranks are not known."""
        how: Callable[[Node], int]
        if node.op in _CONVOLUTIONS or node.op == "ConvTranspose":
            how = self._of_convolution
        elif node.op in _PRODUCTS:
            how = self._of_product
        elif node.op in _RECURRENT:
            how = self._of_recurrence
        elif node.op in _ATTENTION:
            how = self._of_attention
        elif node.op == "Einsum":
            how = self._of_einsum
        else:
            return None
        if not all(value.fact.shape for value in node.inputs[:1]):
            return None
        return how(node)

    def _of_convolution(self, node: Node) -> int:
        kernels = self._shape(node.inputs[_CONVOLUTIONS.get(node.op, 1)])
        swept = node.inputs[0] if node.op == "ConvTranspose" else node.outputs[0]
        return self._elements(swept) * math.prod(kernels[1:])

    def _of_product(self, node: Node) -> int:
        left = self._shape(node.inputs[0])
        summed = left[-2] if node.attr("transA") and len(left) > 1 else left[-1]
        return self._elements(node.outputs[0]) * summed

    def _of_recurrence(self, node: Node) -> int:
        """Each step of each row meets all the weights."""
        return math.prod(self._shape(node.inputs[0])[:2]) * sum(map(self._elements, node.inputs[1:3]))

    def _of_attention(self, node: Node) -> int:
        """The scores and their product with the values. A cache is left out."""
        query, second = self._shape(node.inputs[0]), self._shape(node.input(1))
        if len(second) == 2:
            # Microsoft's operator takes the weights of the projections, and no keys.
            return math.prod(query[:-1]) * math.prod(second) + 2 * math.prod(query) * query[1]
        return 2 * math.prod(query) * math.prod((second or query)[-2:-1])

    def _of_einsum(self, node: Node) -> int:
        extents: dict[str, int] = {}
        for term, value in zip(node.attr("equation").replace(" ", "").partition("->")[0].split(","), node.inputs):
            head, _, tail = term.partition("...")
            shape = self._shape(value)
            found = [*zip(head, shape), *zip(tail[::-1], shape[::-1])]
            found.append(("...", math.prod(shape[len(head) : len(shape) - len(tail)])))
            extents |= {letter: max(size, extents.get(letter, 0)) for letter, size in found}
        return math.prod(extents.values())

    def _elements(self, value: Value) -> int:
        return math.prod(self._shape(value)) if value else 0

    def _shape(self, value: Value | None) -> list[int]:
        if value is None:
            return []
        if value.fact.shape is None:
            return [self._guess()]
        found = (algebra.evaluate(dim, self._sizes) for dim in value.fact.shape)
        return [self._guess() if size is None else max(size, 0) for size in found]

    def _guess(self) -> int:
        self.is_guessed = True
        return GUESSED_SIZE
