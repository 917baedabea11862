"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fixer.plugin import Builder, Node, Phase, Value, dtypes, lowering, require

from ..formulas import PARAMETERS, activation, activation_named, flipped, has_zero_states

_ALL = "RNN GRU LSTM"
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_WEIGHTS = ("W", "R", "B", "P")
_STATES = ("initial_h", "initial_c")
_UNROLLED_STEPS = 256


def _operands(node: Node) -> dict[str, Value | None]:
    assert node.schema is not None
    return {name: node.input(name) for name in node.schema.input_index}


@lowering(_ALL)
def time_first(op: Builder, node: Node) -> list[Value]:
    """A recurrent node with the batch first is transposed around one with the time first.

    example: (float[2,3,4] x, float[1,2,4] w, float[1,2,2] wr) => (y) { y = RNN<hidden_size = 2, layout = 1>(x, w,
        wr) }
    """
    require(node.attr("layout"))
    inputs = [v and op.transpose(v, (1, 0, 2)) if name in ("X", *_STATES) else v for name, v in _operands(node).items()]
    results = op.copy(node, inputs, layout=None)
    return [value and op.transpose(value, (1, 0, 2) if index else (2, 0, 1, 3)) for index, value in enumerate(results)]


@lowering(_ALL)
def stated_states(op: Builder, node: Node) -> list[Value]:
    """A recurrent node is given the zeros that its missing bias and initial states stand for.

    example: (float[t,n,4] x, float[1,6,4] w, float[1,6,2] wr) => (y) { y = GRU<hidden_size = 2>(x, w, wr) }
    """
    operands, x, hidden = _operands(node), node.inputs[0], op.static(node.inputs[2], 2)
    missing = [name for name in ("B", *_STATES) if name in operands and operands[name] is None]
    require(missing and not node.attr("layout"))
    directions = op.static(node.inputs[2], 0)
    for name in missing:
        if name == "B":
            operands[name] = op.like(x, [[0] * 2 * _GATES[node.op] * hidden] * directions)
        else:
            operands[name] = op.filled([directions, op.size(x, 1), hidden], 0, op.dtype(x))
    return op.copy(node, list(operands.values()))


@lowering("LSTM", order=Phase.SPECIFIC)
def distinct_states(op: Builder, node: Node) -> list[Value]:
    """An LSTM whose two first states are zeros negates one, so that an optimizer cannot make them one value.

    example: (float[t,n,2] x, float[1,12,2] w, float[1,12,3] wr) => (y) <int64[1] a = {1}, int64[1] b = {3}> { m =
        Shape<start = 1, end = 2>(x) s = Concat<axis = 0>(a, m, b) h = ConstantOfShape(s) y = LSTM<hidden_size = 3>(x,
        w, wr, "", "", h, h) }
    """
    require(has_zero_states(node))
    return op.copy(node, [*map(node.input, range(6)), op.Neg(node.inputs[6]), node.input(7)])


def _part(op: Builder, value: Value, index: int) -> Value:
    stored = value.stored_tensor is not None
    return op.constant(op.array(value)[index : index + 1]) if stored else op.slice(value, 0, index, index + 1)


@lowering(_ALL)
def forward_passes(op: Builder, node: Node) -> list[Value]:
    """A reversed or bidirectional node becomes forward ones, over the reversed sequence where needed.

    example: (float[t,n,4] x, float[2,8,4] w, float[2,8,2] wr) => (y) { y = LSTM<hidden_size = 2, direction =
        "bidirectional">(x, w, wr) }
    """
    direction, lengths = node.attr("direction"), node.input("sequence_lens")
    require(direction in ("reverse", "bidirectional") and not node.attr("layout"))
    require(direction == "reverse" or not (node.attr("activation_alpha") or node.attr("activation_beta")))
    count, passes = len(_ACTIVATIONS[node.op]), []

    def turned(value: Value) -> Value:
        if lengths is None:
            return flipped(op, value, 0)
        return op.ReverseSequence(value, op.cast(lengths, dtypes.INT64), time_axis=0, batch_axis=1)

    for index, is_backward in enumerate([True] if direction == "reverse" else [False, True]):
        operands = {n: v and _part(op, v, index) if n in _WEIGHTS + _STATES else v for n, v in _operands(node).items()}
        operands["X"] = turned(node.inputs[0]) if is_backward else node.inputs[0]
        names = node.attrs.get("activations", ())[index * count :][:count] or None
        every, *last = op.copy(node, list(operands.values()), direction=None, activations=names)
        passes.append([op.unsqueeze(turned(op.squeeze(every, [1])), [1]) if every and is_backward else every, *last])
    return [parts[0] and op.concat(parts, 0 if index else 1) for index, parts in enumerate(zip(*passes))]


@lowering(_ALL)
def masked_steps(op: Builder, node: Node) -> list[Value | None]:
    """A forward recurrent node with sequence_lens runs over all steps, and those past a row's length are masked.

    example: (float[t,2,4] x, float[1,6,4] w, float[1,6,2] wr) => (y, h) <int32[2] n = {1, 0}> { y, h =
        GRU<hidden_size = 2>(x, w, wr, "", n) }
    """
    lengths = node.input("sequence_lens")
    require(lengths is not None and node.attr("direction") == "forward" and not node.attr("layout"))
    require(
        not any(value and (value.readers or value.exports) for value in node.outputs[2:]),
        "only the last cell state is given",
    )
    assert lengths is not None
    x, operands = node.inputs[0], _operands(node) | {"sequence_lens": None}
    every, *_ = op.node(node.op, *operands.values(), outputs=2, **node.attrs)
    steps = op.unsqueeze(op.Add(op.arange(op.size(x, 0)), 1), [1, 2, 3])
    ends = op.unsqueeze(op.cast(lengths, dtypes.INT64), [1])
    last = op.reduce("Sum", op.Where(op.Equal(steps, ends), every, 0), [0], keep=False)
    return [op.Where(op.Greater(steps, ends), 0, every), last, None][: len(node.outputs)]


@lowering(_ALL)
def unrolled_recurrence(op: Builder, node: Node) -> list[Value]:
    """A forward recurrent node over a static number of steps is written out step by step.

    example: (float[3,n,4] x, float[1,8,4] w, float[1,8,2] wr) => (y, h, c) { y, h, c = LSTM<hidden_size = 2>(x, w,
        wr) }
    """
    require(node.attr("direction") == "forward" and not node.attr("layout"))
    x, lengths = node.inputs[0], node.input("sequence_lens")
    steps, hidden = op.static(x, 0), op.static(node.inputs[2], 2)
    require(0 < steps <= _UNROLLED_STEPS, "it has too many steps")
    states, cell, outputs = _first_states(op, node), _cell(op, node, hidden), []
    for step in range(steps):
        fresh = cell(op.squeeze(op.slice(x, 0, step, step + 1), [0]), states)
        if lengths is None:
            states, output = fresh, fresh[0]
        else:
            is_running = op.unsqueeze(op.Greater(lengths, step), [1])
            states = [op.Where(is_running, new, old) for new, old in zip(fresh, states)]
            output = op.Where(is_running, fresh[0], 0)
        outputs.append(op.unsqueeze(output, [0, 1]))
    return [op.concat(outputs, 0), *_last_states(op, node, states)]


@lowering(_ALL, order=Phase.SEARCH)
def scanned_recurrence(op: Builder, node: Node) -> list[Value]:
    """A forward recurrent node becomes a Scan over its steps, with its lengths, activations and clipping.

    example: (float[t,2,4] x, float[1,6,4] w, float[1,6,2] wr) => (y, h) { y, h = GRU<hidden_size = 2, clip = 1.5>(x,
        w, wr) }
    """
    require(node.attr("direction") == "forward" and not node.attr("layout"))
    x, lengths = node.inputs[0], node.input("sequence_lens")
    first, cell = _first_states(op, node), _cell(op, node, op.static(node.inputs[2], 2))

    def turn(*given: Value) -> list[Value]:
        states = list(given[: len(first)])
        fresh = cell(given[-1], states)
        if lengths is None:
            return [*fresh, fresh[0]]
        steps_left = given[-2]
        is_running = op.Greater(steps_left, 0)
        kept = [op.Where(is_running, new, old) for new, old in zip(fresh, states)]
        return [*kept, op.Sub(steps_left, 1), op.Where(is_running, fresh[0], 0)]

    counters = [] if lengths is None else [op.unsqueeze(lengths, [1])]
    *states, every = op.scan([*first, *counters], [x], turn)
    return [op.unsqueeze(every, [1]), *_last_states(op, node, states[: len(first)])]


def _first_states(op: Builder, node: Node) -> list[Value]:
    x, names = node.inputs[0], _STATES if node.op == "LSTM" else _STATES[:1]
    zeros = op.filled([op.size(x, 1), op.static(node.inputs[2], 2)], 0, op.dtype(x))
    return [op.squeeze(given, [0]) if (given := node.input(name)) else zeros for name in names]


def _last_states(op: Builder, node: Node, states: Sequence[Value]) -> list[Value]:
    if (lengths := node.input("sequence_lens")) is not None:
        # A row without any step gives zeros, and not its first state.
        states = [op.Where(op.unsqueeze(op.Greater(lengths, 0), [1]), state, 0) for state in states]
    return [op.unsqueeze(state, [0]) for state in states]


def _parameters(node: Node, names: Sequence[str]) -> list[list[float]]:
    """Each activation takes the next alpha and the next beta, if it has such."""
    listed = {"alpha": list(node.attr("activation_alpha", ())), "beta": list(node.attr("activation_beta", ()))}
    needed = [PARAMETERS[activation_named(name)] for name in names]
    for parameter, numbers in listed.items():
        count = sum(parameter in own for own in needed)
        require(len(numbers) >= count, "runtimes differ on the parameters that its activations are not given")
    return [[listed[parameter].pop(0) for parameter in own if parameter in listed] for own in needed]


def _cell(op: Builder, node: Node, hidden: int) -> Callable[[Value, list[Value]], list[Value]]:
    """One step: from an input and the states to the next states."""
    gates, clip = _GATES[node.op], node.attr("clip")
    names = node.attrs.get("activations") or _ACTIVATIONS[node.op]
    parameters = _parameters(node, names)

    def pieces(value: Value | None, count: int) -> list[Value]:
        rows = [] if value is None else [op.slice(value, 1, i * hidden, (i + 1) * hidden) for i in range(count)]
        return [row if row.constant is None else op.constant(row.constant) for row in rows]

    inward, recurrent = ([op.transpose(op.squeeze(p, [0]), (1, 0)) for p in pieces(v, gates)] for v in node.inputs[1:3])
    biases, peepholes = pieces(node.input("B"), 2 * gates), pieces(node.input("P"), 3)

    def mixed(value: Value, gate: int, *, is_state: bool) -> Value:
        product = op.MatMul(value, (recurrent if is_state else inward)[gate])
        return op.Add(product, biases[gate + gates * is_state]) if biases else product

    def act(which: int, value: Value) -> Value:
        return activation(op, names[which], op.Clip(value, -clip, clip) if clip else value, *parameters[which])

    def step(x: Value, states: list[Value]) -> list[Value]:
        h, c = states[0], states[-1]
        sums = [op.Add(mixed(x, gate, is_state=False), mixed(h, gate, is_state=True)) for gate in range(gates)]
        if node.op == "RNN":
            return [act(0, sums[0])]
        if node.op == "GRU":
            update, reset = act(0, sums[0]), act(0, sums[1])
            is_late = node.attr("linear_before_reset")
            recalled = (
                op.Mul(reset, mixed(h, 2, is_state=True)) if is_late else mixed(op.Mul(reset, h), 2, is_state=True)
            )
            candidate = act(1, op.Add(mixed(x, 2, is_state=False), recalled))
            return [op.Add(op.Mul(op.Sub(1, update), candidate), op.Mul(update, h))]

        def gate(index: int, cell: Value) -> Value:
            return act(0, op.Add(sums[index], op.Mul(peepholes[index], cell)) if peepholes else sums[index])

        admit = gate(0, c)
        c = op.Add(
            op.Mul(op.Sub(1, admit) if node.attr("input_forget") else gate(2, c), c), op.Mul(admit, act(1, sums[3]))
        )
        return [op.Mul(gate(1, c), activation(op, names[2], c, *parameters[2])), c]

    return step
