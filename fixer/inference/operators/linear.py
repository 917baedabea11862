"""Matrix products, attention and recurrent layers."""

from __future__ import annotations

from ...graph.facts import Fact, Shape
from ...sizes import algebra
from ...sizes.algebra import Dim
from ..call import Call, Undecided, infers, shaped
from ..traits import Trait, declare


def transposed(shape: Shape, flag: int) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2]) if flag and len(shape) > 1 else shape


def matrix_product(call: Call, left: Shape, right: Shape) -> Shape:
    call.need(left[-1], "==", right[-2 if len(right) > 1 else 0], "the columns must match the rows")
    return (*call.broadcast(left[:-2], right[:-2]), *left[-2:-1], *(right[-1:] if len(right) > 1 else ()))


@infers("MatMul MatMulInteger QLinearMatMul")
def matmul(call: Call) -> Fact:
    return shaped(matrix_product(call, call.ranked(0, 1), call.ranked(3 if call.node.op == "QLinearMatMul" else 1, 1)))


@infers("Gemm")
def gemm(call: Call) -> Fact:
    left = call.ranked(0, 1) if call.node.opset >= 29 else call.ranked(0, 2, 2)
    right = transposed(call.ranked(1, 2, 2), call.attr("transB"))
    if call.attr("transA") and len(left) != 2:
        raise Undecided
    shape = matrix_product(call, transposed(left, call.attr("transA")), right)
    call.stretch(2, shape)
    return shaped(shape)


@infers("Einsum")
def einsum(call: Call) -> Fact:
    inputs, arrow, output = call.attr("equation").replace(" ", "").replace("...", ".").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(call.facts):
        call.fail("shape", f"the equation has {len(terms)} operands, and the node {len(call.facts)}")
    sizes: dict[str, Shape] = {".": ()}
    for index, term in enumerate(terms):
        head, dots, tail = term.partition(".")
        shape = call.ranked(index, len(head + tail), None if dots else len(term))
        middle = slice(len(head), len(shape) - len(tail))
        labelled = zip(head + tail, shape[: middle.start] + shape[middle.stop :])
        for label, dims in [(".", shape[middle]), *((label, (dim,)) for label, dim in labelled)]:
            sizes[label] = call.broadcast(sizes.get(label, dims), dims)
    if not arrow:
        output = "." + "".join(sorted(label for label in sizes if label != "." and inputs.count(label) == 1))
    return shaped(dim for label in output for dim in sizes[label])


@infers("RNN GRU LSTM")
def recurrent(call: Call) -> list[Fact]:
    steps, batch, width = call.ranked(0, 3, 3)
    directions = 2 if call.attr("direction") == "bidirectional" else 1
    hidden = call.attr("hidden_size") or call.ranked(2, 3, 3)[2]
    first = call.attr("layout", 0)
    if first:
        steps, batch = batch, steps
    for name, rank in (("W", 3), ("R", 3), ("B", 2), ("initial_h", 3), ("initial_c", 3)):
        if (fact := call.given(name)) is not None and fact.shape is not None and call.node.schema:
            shape = call.ranked(call.node.schema.input_index[name], rank, rank)
            is_state = name.startswith("initial")
            call.need(
                shape[first if is_state else 0], "==", directions, f"{name} must have one entry for each direction"
            )
            if name in ("W", "R", "B"):
                rows = algebra.mul(hidden, {"RNN": 1, "GRU": 3, "LSTM": 4}[call.node.op] * (2 if name == "B" else 1))
                call.need(shape[1], "==", rows, f"{name} must match hidden_size")
            if name == "W":
                call.need(width, "==", shape[2], "the input's width must match W")
            elif is_state:
                call.need(batch, "==", shape[1 - first], "the initial state must match the batch")
    state = shaped((batch, directions, hidden) if first else (directions, batch, hidden))
    return [shaped((batch, steps, directions, hidden) if first else (steps, directions, batch, hidden)), state, state]


@infers("Attention")
def attention(call: Call) -> list[Fact]:
    def by_head(index: int, heads: str) -> tuple[Dim, ...]:
        shape = call.ranked(index, 3, 4)
        if len(shape) == 4:
            return shape
        if not call.attr(heads):
            raise Undecided
        return shape[0], call.attr(heads), shape[1], algebra.floordiv(shape[2], call.attr(heads))

    query, key, value = by_head(0, "q_num_heads"), by_head(1, "kv_num_heads"), by_head(2, "kv_num_heads")
    batch, heads, length, _ = query
    total = algebra.add(key[2], call.ranked(4, 4, 4)[2] if call.given(4) else 0)
    if (mask := call.given(3)) and mask.shape:
        call.broadcast(mask.shape[:-1], (batch, heads, length))
        # From opset 24 on a mask may be shorter than the keys.
        if call.node.opset < 24:
            call.broadcast(mask.shape[-1:], (total,))
        elif mask.shape[-1] != 1:
            call.need(total, ">=", mask.shape[-1], "the keys must be as many as the mask covers")
    merged = call.fact(0).rank == 3
    return [
        shaped((batch, length, algebra.mul(heads, value[3])) if merged else (batch, heads, length, value[3])),
        shaped((batch, key[1], total, key[3])),
        shaped((batch, value[1], total, value[3])),
        shaped((batch, heads, length, total)),
    ]


declare(Trait.QUANTIZES | Trait.UNDEFINED_WHEN_EMPTY, "QLinearMatMul")
declare(Trait.READS_QUANTIZED, "MatMulInteger")
declare(Trait.UNDEFINED_WHEN_EMPTY, "RNN GRU LSTM")
