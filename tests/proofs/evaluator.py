"""Runs a graph on arrays of terms.

onnxruntime gives every shape, and all that follows from known numbers. It also moves the data: it is run on the
numbers of the elements, so it tells where each one goes.
"""

import functools

import numpy as np
import onnx
import onnxruntime
import z3
from onnx import helper
from onnx.reference import ReferenceEvaluator

from fixer.graph import attributes, dtypes, schemas

from .operators import MEANINGS
from .terms import NotModelled, Tensor, each, known, number, sort_of, unknown

_MOVING = """Identity Reshape Flatten Squeeze Unsqueeze Transpose Concat Split Slice Expand Tile Pad Trilu Compress
    Gather GatherElements GatherND DepthToSpace SpaceToDepth ReverseSequence CenterCropPad TensorScatter Dropout
    Resize ArrayFeatureExtractor FeatureVectorizer MaxUnpool"""
_ADDING = ("Col2Im",)
_BLIND = ("Shape", "Size", "EyeLike")
_STEERED = "NonZero Range ConstantOfShape LabelEncoder CategoryMapper OneHotEncoder"


class Stops(Exception):
    """The graph does not run on these values."""


@functools.lru_cache(maxsize=1 << 12)
def _session(node, types, imports):
    node = onnx.NodeProto.FromString(node)
    inputs = [helper.make_tensor_value_info(name, dtype, None) for name, dtype in types]
    graph = helper.make_graph([node], "one", inputs, [onnx.ValueInfoProto(name=name) for name in node.output if name])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid(*entry) for entry in imports])
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=0)
    except Exception:
        return ReferenceEvaluator(model)


class Call:
    """One node with its operands."""

    def __init__(self, evaluator, node, inputs):
        self._evaluator, self.node, self.op, self.inputs = evaluator, node, node.op_type, inputs
        self.opset = evaluator.imports.get(node.domain, 1)
        self.schema = schemas.find(node.op_type, node.domain, self.opset)
        self.results = []
        """On stand-ins for the unknown operands, for their types and shapes."""

    @functools.cached_property
    def terms(self):
        return [tensor and tensor.terms for tensor in self.inputs]

    @property
    def dtype(self):
        return self.inputs[0].dtype

    def attr(self, name, default=None):
        own = next((attributes.decode(each) for each in self.node.attribute if each.name == name), None)
        spec = self.schema and self.schema.attributes.get(name)
        return next((each for each in (own, spec and spec.default) if each is not None), default)

    def numbers(self, index):
        return self._evaluator.decided(self.inputs[index]).array

    def require(self, conditions):
        self._evaluator.requirements += conditions

    def is_data(self, index):
        variable = self.schema.input(index).variable
        is_result = variable is not None and variable == self.schema.output(0).variable
        return is_result or index == 0 or self.op == "FeatureVectorizer"

    @property
    def only_moves(self):
        """Once its other operands are decided. Where it has a meaning over terms, they need not be."""
        if self.op not in _MOVING.split() or (self.op == "Resize" and self.attr("mode") != "nearest"):
            return False
        are_decided = all(t is None or t.is_known or self.is_data(index) for index, t in enumerate(self.inputs))
        return are_decided or self.op not in MEANINGS

    def run(self, arrays):
        if self.op in ("Div", "Mod") and arrays[1].dtype.kind != "f" and not arrays[1].all():
            raise Stops("a division by 0")
        if self.op == "Concat" and len({tuple(np.delete(a.shape, self.attr("axis"))) for a in arrays if a.ndim}) > 1:
            raise Stops("parts of other shapes, which onnxruntime forgives where one is empty")
        node = onnx.NodeProto(op_type=self.op, domain=self.node.domain, attribute=self.node.attribute)
        node.input[:] = ["" if array is None else f"x{index}" for index, array in enumerate(arrays)]
        node.output[:] = [name and f"y{index}" for index, name in enumerate(self.node.output)]
        feeds = {name: np.asarray(array) for name, array in zip(node.input, arrays) if name}
        types = tuple((name, dtypes.of_array(array)) for name, array in feeds.items())
        try:
            session = _session(node.SerializeToString(), types, tuple(self._evaluator.imports.items()))
            return [known(array) for array in session.run(None, feeds)]
        except NotModelled:
            raise
        except Exception as error:
            raise Stops(f"{self.op}: {error}") from None


class Evaluator:
    """`decided` gives an operand that steers the run its numbers, on the path that is being proved."""

    def __init__(self, model, decided):
        self._model, self.decided = model, decided
        self.imports = {entry.domain: entry.version for entry in model.opset_import}
        self.requirements = []
        """What must hold for the run not to stop."""

    def outputs(self, feeds):
        return self._graph(self._model.graph, feeds)

    def _graph(self, graph, outer, inputs=()):
        values = outer | {tensor.name: known(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer}
        values |= zip((info.name for info in graph.input), inputs)
        self._nodes(graph.node, values)
        return [values[info.name] for info in graph.output]

    def _nodes(self, nodes, values):
        for node in nodes:
            call = Call(self, node, [values[name] if name else None for name in node.input])
            values.update(zip(filter(None, node.output), self._results(call, values)))

    def _results(self, call, values):
        op, given = call.op, [tensor for tensor in call.inputs if tensor is not None]
        function = next((f for f in self._model.functions if (f.domain, f.name) == (call.node.domain, op)), None)
        if function is not None:
            self._nodes(function.node, inner := dict(zip(function.input, call.inputs)))
            return [inner[name] for name in function.output]
        if op in ("If", "Loop", "Scan"):
            return getattr(self, f"_{op.lower()}")(call, functools.partial(self._body, call, values))
        if "Sequence" in op and op != "ReverseSequence":
            return [self._of_a_sequence(call)]
        if op == "Identity":
            return call.inputs
        if op in _STEERED.split() or all(tensor.is_known for tensor in given):
            return self._on_numbers(call)
        if op in _BLIND:
            return call.run([_stand_in(tensor) for tensor in call.inputs])
        if op in _ADDING:
            return self._added(call)
        return self._moved(call) if call.only_moves else self._computed(call)

    def _on_numbers(self, call):
        return call.run([tensor and self.decided(tensor).array for tensor in call.inputs])

    def _moved(self, call):
        """The number 0 is what the operator fills in."""
        dtype = next(tensor.dtype for index, tensor in enumerate(call.inputs) if tensor and call.is_data(index))
        table, arrays = [number(0, dtype)], []
        for index, tensor in enumerate(call.inputs):
            if tensor is not None and call.is_data(index):
                arrays.append(np.arange(tensor.array.size, dtype=np.float32).reshape(tensor.array.shape) + len(table))
                table += tensor.terms.flat
            else:
                arrays.append(tensor and call.numbers(index))
        if call.attr("value") or call.attr("extrapolation_value"):
            raise NotModelled(f"what {call.op} fills in")
        moved = call.run(arrays)
        return [Tensor(each(lambda n: table[int(n)], r.array), dtype) if r.dtype == dtypes.FLOAT else r for r in moved]

    def _added(self, call):
        """Each element alone shows where it is added."""
        data, others = call.terms[0], [call.numbers(index) for index in range(1, len(call.inputs))]
        total = call.run([np.zeros(data.shape, np.float32), *others])[0].terms
        for index in np.ndindex(data.shape):
            alone = np.zeros(data.shape, np.float32)
            alone[index] = 1
            for place in zip(*np.nonzero(call.run([alone, *others])[0].array)):
                total[place] += data[index]
        return [Tensor(total, call.dtype)]

    def _computed(self, call):
        arrays = [_stand_in(tensor, call.op) for tensor in call.inputs]
        if call.op.startswith(("TopK", "CumSum", "Reduce")) and any(call.inputs[1:]):
            arrays[1] = call.numbers(1)
        call.results = call.run(arrays)
        found = MEANINGS.get(call.op, _uninterpreted)(call)
        found = found if isinstance(found, list) else [found]
        return [Tensor(each(lambda term: term, np.asarray(a, object)), r.dtype) for a, r in zip(found, call.results)]

    def _body(self, call, values, name, inputs=()):
        return self._graph(call.attr(name), values, inputs)

    def _if(self, call, body):
        return body("then_branch" if call.numbers(0).item() else "else_branch")

    def _loop(self, call, body):
        count = call.numbers(0).item() if call.inputs[0] else np.inf
        goes_on, states, turns = call.inputs[1] or known(True), call.inputs[2:], []
        while len(turns) < count and self.decided(goes_on).array.item():
            goes_on, *results = body("body", [known(np.int64(len(turns))), goes_on, *states])
            states, goes_on = results[: len(states)], goes_on if call.inputs[1] else known(True)
            turns.append(results[len(states) :])
        if not turns and len(call.node.output) > len(states):
            raise Stops("the spec gives the results of no turns no shape")
        return [*states, *(_stacked(parts, 0) for parts in zip(*turns))]

    def _scan(self, call, body):
        count = call.attr("num_scan_inputs")
        states, rows, turns = call.inputs[:-count], [], []
        for place, tensor in enumerate(call.inputs[-count:]):
            axis, way = _axis_and_way(call, "input", place)
            rows.append(_parted(tensor, axis)[::way])
        if not rows[0]:
            raise Stops("a Scan of no items")
        for items in zip(*rows):
            results = body("body", [*states, *items])
            states = results[: len(states)]
            turns.append(results[len(states) :])
        layouts = (_axis_and_way(call, "output", place) for place in range(len(turns[0])))
        return [*states, *(_stacked(parts[::way], axis) for parts, (axis, way) in zip(zip(*turns), layouts))]

    def _of_a_sequence(self, call):
        op, first = call.op, next(iter(call.inputs), None)
        if op in ("SequenceEmpty", "SequenceConstruct"):
            return list(call.inputs)
        if op == "SequenceLength":
            return known(np.int64(len(first)))
        if op == "SplitToSequence":
            return _split(call)
        if op == "ConcatFromSequence":
            if not first:
                raise Stops("an empty sequence")
            join = np.stack if call.attr("new_axis") else np.concatenate
            return Tensor(join([item.terms for item in first], call.attr("axis")), first[0].dtype)
        has_place = len(call.inputs) > (2 if op == "SequenceInsert" else 1)
        place = call.numbers(-1).item() if has_place else len(first) - (op != "SequenceInsert")
        if not -len(first) <= place < len(first) + (op == "SequenceInsert"):
            raise Stops("no such place in the sequence")
        if op == "SequenceInsert":
            return [*first[:place], call.inputs[1], *first[place:]]
        return first[place] if op == "SequenceAt" else [*first[:place], *first[place:][1:]]


def _stand_in(tensor, op=""):
    """Indices of 0 and divisors of 1 suit any shape that has elements."""
    if tensor is None or tensor.is_known:
        return tensor and tensor.array
    return np.full(tensor.array.shape, op in ("Div", "Mod"), dtypes.to_numpy(tensor.dtype))


def _uninterpreted(call):
    """Of any other operator, only that it gives the same for the same operands."""
    dtype, name = call.results[0].dtype, f"{call.op}{[each.SerializeToString() for each in call.node.attribute]}"
    if call.op in ("Tanh", "Sigmoid", "Exp", "Sin", "Cos", "Sqrt", "Erf", "Log"):
        return each(z3.Function(name, sort_of(dtype), sort_of(dtype)), call.terms[0])
    operands = [
        terms is not None and (terms.shape, [z3.simplify(t).sexpr() for t in terms.flat]) for terms in call.terms
    ]
    stem = f"{call.op} {hash((name, str(operands)))}"
    return [unknown(f"{stem} {place}", each.array.shape, each.dtype).array for place, each in enumerate(call.results)]


def _axis_and_way(call, side, place):
    axes, directions = (call.attr(f"scan_{side}_{name}") for name in ("axes", "directions"))
    return axes[place] if axes else 0, -1 if directions and directions[place] else 1


def _parted(tensor, axis):
    rows = np.moveaxis(tensor.array, axis, 0)
    return [Tensor(rows[place, ...], tensor.dtype) for place in range(len(rows))]


def _stacked(parts, axis):
    if len({part.array.shape for part in parts}) > 1:
        raise Stops("the turns give other shapes")
    are_known = all(part.is_known for part in parts)
    return Tensor(np.stack([part.array if are_known else part.terms for part in parts], axis), parts[0].dtype)


def _split(call):
    whole, axis = call.inputs[0], call.attr("axis")
    sizes = call.numbers(1) if call.inputs[1:] else np.array(1)
    if sizes.ndim == 0 and sizes == 1 and not call.attr("keepdims"):
        return _parted(whole, axis)
    ends = np.cumsum(sizes)[:-1] if sizes.ndim else range(sizes, whole.array.shape[axis], sizes)
    return [Tensor(part, whole.dtype) for part in np.split(whole.array, ends, axis) if part.shape[axis] or sizes.ndim]
