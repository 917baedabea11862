"""Random graphs from the operator schemas. A node is kept if onnxruntime runs it at the usual sizes."""

import contextlib
import functools
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import AttributeProto, helper

from fixer.graph import dtypes, schemas
from fixer.inference import attribute_values
from fixer.inference.operators import Trait, has_trait

from .support import in_onnxruntime

END = (1 << 63) - 1
USUAL = ({"n": 3, "m": 3, "h": 6, "w": 4}, {"n": 2, "m": 2, "h": 4, "w": 8})
SHAPES = (["n"], ["n", 4], ["n", "h"], ["n", "h", 3], [2, "h", 4], ["n", 4, "h", "w"], ["n", 2, 3, 2, "w"], [3, 4])
TYPES = [
    dtypes.BY_NAME[name]
    for name in ["float", "float", "float", "float", "int64", "int64", "int32", "double", "float16", "bool", "uint8"]
]
# Their results jump, so they read only values that rounding has not touched.
JUMPING = [
    "ArgMax",
    "ArgMin",
    "Cast",
    "Ceil",
    "Compress",
    "Equal",
    "Floor",
    "Greater",
    "GreaterOrEqual",
    "Hardmax",
    "IsInf",
    "IsNaN",
    "Less",
    "LessOrEqual",
    "Mod",
    "NonZero",
    "OneHot",
    "QuantizeLinear",
    "DynamicQuantizeLinear",
    "Round",
    "Shrink",
    "Sign",
    "ThresholdedRelu",
    "TopK",
    "Unique",
    "CastLike",
]
EXACT = [
    "Abs",
    "Neg",
    "Max",
    "Min",
    "Clip",
    "Relu",
    "Where",
    "Trilu",
    "ReduceMax",
    "ReduceMin",
    "MaxPool",
    "GlobalMaxPool",
    "Identity",
    "ReverseSequence",
]
# The spec leaves their results open, or they take operands that only a purpose gives.
LEFT_OUT = [
    "Constant",
    "Dropout",
    "MaxUnpool",
    "NonMaxSuppression",
    "RoiAlign",
    "MaxRoiPool",
    "Det",
    "Range",
    "MelWeightMatrix",
    "BlackmanWindow",
    "HammingWindow",
    "HannWindow",
    "TfIdfVectorizer",
    "ImageDecoder",
    "Upsample",
    "Scatter",
    "LpNormalization",
]


@functools.cache
def operators(opset):
    names = sorted({each.name for each in onnx.defs.get_all_schemas() if not each.domain} - set(LEFT_OUT))
    found = (schemas.find(name, "", opset) for name in names if not has_trait(name, Trait.RANDOM))
    usable = [s for s in found if s and not s.deprecated and s.inputs and s.inputs[0].dtypes and s.outputs[0].dtypes]
    # Those with operands and attributes have more ways to go wrong, and are more often dropped.
    return [schema for schema in usable for _ in range(min(len(schema.inputs) + len(schema.attributes), 4))]


@dataclass
class Made:
    """A value, as the runs at the usual sizes show it. A size that differs between them is None."""

    name: str
    dtype: int
    shape: list
    is_exact: bool = True
    declared: list | None = None


class Graph:
    def __init__(self, chance):
        self.chance, self.opset = chance, chance.choice([11, 13, 17, 18, 18, 20, 21])
        self.nodes, self.inputs, self.weights, self.draws = [], [], [], {}
        self.values = [self.input(chance.choice(TYPES), chance.choice(SHAPES))]

    def input(self, dtype, shape, draw=None):
        """`draw(random, shape, sizes)` is for an input that takes only some numbers."""
        name = f"x{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, dtype, shape))
        self.draws[name] = draw
        return Made(name, dtype, [size if isinstance(size, int) else None for size in shape], declared=shape)

    def constant(self, numbers, dtype=dtypes.INT64):
        self.weights.append(
            onnx.numpy_helper.from_array(dtypes.converted(np.asarray(numbers), dtype), f"c{len(self.weights)}")
        )
        return self.weights[-1].name

    def add(self, op, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names[-1]

    def feeds(self, sizes, random, numbers):
        """`numbers(name, dtype, shape)` draws the inputs that take any."""
        found = {}
        for info in self.inputs:
            tensor, draw = info.type.tensor_type, self.draws[info.name]
            shape = [sizes[dim.dim_param] if dim.dim_param else dim.dim_value for dim in tensor.shape.dim]
            array = draw(random, shape) if draw else numbers(info.name, tensor.elem_type, shape)
            found[info.name] = dtypes.converted(np.asarray(array), tensor.elem_type)
        return found

    def model(self, outputs):
        read = {name for node in self.nodes for name in node.input} | {"x0"}
        weights = [each for each in self.weights if each.name in read]
        graph = helper.make_graph(self.nodes, "random", self.inputs, outputs, weights)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)])

    def grow(self):
        """Try one more operator. Whether it was kept."""
        state = len(self.nodes), len(self.inputs)
        schema, x = self.chance.choice(operators(self.opset)), self.values[-1]
        with contextlib.suppress(Exception):
            name, is_exact = _Step(self, schema, x).write()
            model, random = self.model([onnx.ValueInfoProto(name=name)]), np.random.default_rng(0)
            feeds = (self.feeds(each, random, lambda _, __, shape: random.uniform(1, 3, shape)) for each in USUAL)
            first, second = (in_onnxruntime(model, each)[0] for each in feeds)
            onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
            if 0 < first.size < 5000 and first.ndim == second.ndim < 7 and first.dtype != object:
                shape = [a if a == b else None for a, b in zip(first.shape, second.shape)]
                is_exact |= first.dtype.kind != "f" and x.is_exact
                self.values.append(Made(name, dtypes.of_array(first), shape, is_exact))
                return True
        del self.nodes[state[0] :], self.inputs[state[1] :]
        return False


class _Step:
    """One node, whose operands and attributes are chosen by their names in its schema."""

    def __init__(self, graph, schema, x):
        self.graph, self.schema, self.op, self.pick = graph, schema, schema.op, graph.chance.choice
        self.rank = len(x.shape)
        self.axis = graph.chance.randrange(-self.rank, self.rank) if self.rank else 0
        self.axes = [a - self.pick([0, self.rank]) for a in graph.chance.sample(range(self.rank), min(self.rank, 2))]
        self.axes = self.axes[: self.pick([1, 1, 2])]
        self.types = {}
        self.x = x

    def write(self):
        graph, schema, x = self.graph, self.schema, self.x
        if self.op in ("If", "Loop"):
            return self.with_bodies(), False
        if self.op in ("ConstantOfShape", "Where"):
            first = graph.add("Shape", x.name) if self.op != "Where" else self.other(dtypes.BOOL)
            self.types[schema.input(1).variable] = x.dtype
        else:
            allowed = schema.inputs[0].dtypes
            dtype = x.dtype if x.dtype in allowed else self.pick([each for each in TYPES if each in allowed])
            assert dtype in dtypes.FLOATS or x.dtype not in dtypes.FLOATS
            # onnxruntime may leave out a Cast to float16.
            is_cast_exactly = dtypes.holds(dtype, x.dtype) or (x.dtype not in dtypes.FLOATS and dtype != dtypes.FLOAT16)
            first = x.name if dtype == x.dtype else graph.add("Cast", x.name, to=dtype)
            self.types[schema.inputs[0].variable] = dtype
            self.x = x = Made(first, dtype, x.shape, x.is_exact and is_cast_exactly, x.declared)
        assert x.is_exact or self.op not in JUMPING
        formals = [*schema.inputs[1:], *[schema.inputs[-1]] * (self.pick([1, 2]) if schema.inputs[-1].variadic else 0)]
        # Without its axes, a Squeeze has no one rank.
        may_leave_out = self.op != "Squeeze"
        others = [
            "" if each.optional and may_leave_out and self.pick([0, 0, 1]) else self.operand(each) for each in formals
        ]
        while others and not others[-1]:
            others.pop()
        specs = (
            (name, spec)
            for name, spec in schema.attributes.items()
            if spec.required or not may_leave_out or self.pick([0, 1, 1])
        )
        attributes = {name: value for name, spec in specs if (value := self.attribute(name, spec)) is not None}
        if attributes.get("auto_pad", "NOTSET") != "NOTSET":
            attributes.pop("pads", None)
        outputs = 2 if self.op == "Split" else schema.output_counts[0]
        graph.add(self.op, first, *others, outputs=outputs, **attributes)
        only_moves = has_trait(self.op, Trait.NO_SUM) and not has_trait(self.op, Trait.ELEMENTWISE)
        is_exact = x.is_exact and (self.op in EXACT or self.op in JUMPING or only_moves) and self.op != "Cast"
        return self.pick(graph.nodes[-1].output), is_exact

    def with_bodies(self):
        graph, x = self.graph, self.x
        assert x.dtype in (dtypes.FLOAT, dtypes.DOUBLE)
        stem = f"b{len(graph.nodes)}"

        def body(op, name, inputs=(), more=(), first=()):
            node = helper.make_node(op[0], op[1:], [name])
            outputs = [*more, helper.make_tensor_value_info(name, x.dtype, None)]
            return helper.make_graph([*first, node], name, inputs, outputs)

        if self.op == "If":
            condition = graph.input(dtypes.BOOL, [], lambda random, shape: random.integers(0, 2, shape)).name
            branches = {
                side: body([self.pick(["Log", "Sqrt", "Neg", "Reciprocal", "Abs"]), x.name], f"{stem}{side}")
                for side in ("then_branch", "else_branch")
            }
            return graph.add("If", condition, **branches)
        count = graph.input(dtypes.INT64, [], lambda random, shape: random.integers(0, 4, shape)).name
        count = self.pick([count, graph.constant(self.pick([0, 1, 3])), self.size(scalar=True)])
        ports = [(f"{stem}i", dtypes.INT64, []), (f"{stem}c", dtypes.BOOL, []), (f"{stem}s", x.dtype, None)]
        inputs = [helper.make_tensor_value_info(*port) for port in ports]
        going_on = helper.make_tensor_value_info(f"{stem}d", dtypes.BOOL, [])
        kept = helper.make_node("Identity", [f"{stem}c"], [f"{stem}d"])
        step = body([self.pick(["Add", "Max"]), f"{stem}s", x.name], f"{stem}r", inputs, [going_on], [kept])
        return graph.add("Loop", count, graph.constant(True, dtypes.BOOL), x.name, body=step)

    def size(self, *, scalar=False):
        index = self.graph.constant(self.axis if scalar else [self.axis])
        return self.graph.add("Gather", self.graph.add("Shape", self.x.name), index)

    def numbers(self, shape, dtype):
        random = np.random.default_rng(self.graph.chance.randrange(99))
        drawn = random.integers(-8, 9, shape) / 2 if dtype in dtypes.FLOATS else random.integers(1, 6, shape)
        return self.graph.constant(drawn * (self.pick([1, -1]) if dtype in (dtypes.INT32, dtypes.INT64) else 1), dtype)

    def other(self, dtype):
        """A value that broadcasts against the first."""
        graph, x = self.graph, self.x
        if self.op == "Pow" and x.dtype not in dtypes.FLOATS:
            return graph.constant(self.pick([1, 2, 3]), dtype)
        like = [each for each in graph.values if (each.dtype, each.shape) == (dtype, x.shape) and each.is_exact]
        ways = [lambda: self.numbers([size or 1 for size in x.shape][self.pick([0, -1, 9]) :], dtype)]
        is_divisor = self.op in ("Div", "Mod", "Pow", "BitShift") and x.dtype not in dtypes.FLOATS
        if like and not is_divisor:
            ways += [lambda: self.pick(like).name] * 2
        if x.declared and not is_divisor:
            rows = [self.pick(["n", "m"]) if size == "n" else size for size in x.declared]
            ways += [lambda: graph.input(dtype, rows).name] * 2
        return self.pick(ways)()

    def parameter(self, numbers, draw=None):
        """A constant, or an input that takes all that `draw` gives."""
        if draw is None or self.pick([0, 1]):
            return self.graph.constant(numbers)
        return self.graph.input(dtypes.INT64, list(np.shape(numbers)), draw).name

    def indices(self):
        x, random = self.x, np.random.default_rng(self.graph.chance.randrange(99))
        is_by_rows = self.op in ("GatherND", "ScatterND")
        bound = (x.shape[0] if is_by_rows else x.shape[self.axis]) or 1
        if self.op.startswith("Scatter"):
            shape = [1, 1] if is_by_rows else [1] * self.rank
        else:
            shape = {"Gather": self.pick([[], [2], [2, 3]]), "GatherND": [2, 1]}.get(self.op, [1] * self.rank)
        return self.parameter(
            random.integers(-bound, bound, shape), lambda random, shape: random.integers(-bound, bound, shape)
        )

    def operand(self, formal):
        graph, x, pick, constant = self.graph, self.x, self.pick, self.graph.constant
        usual = [each for each in TYPES if each in formal.dtypes]
        dtype = self.types.setdefault(formal.variable, pick(usual)) if formal.variable else pick(usual)
        channels, count = x.shape[1] if self.rank > 1 else None, len(self.axes)

        def some(*choices, count=self.rank):
            return [pick(choices) for _ in range(count)]

        def bounds():
            return self.parameter(
                some(0, 1, 2, -1, -3, END, -END, count=count), lambda random, shape: random.integers(-4, 5, shape)
            )

        def sizes():
            whole = graph.add("Shape", x.name)
            if self.op == "Expand":
                return pick([constant([2, *[1] * self.rank]), graph.add("Concat", self.size(), whole, axis=0)])
            order = constant(graph.chance.sample(range(self.rank), self.rank))
            return pick([constant([0, -1]), constant([-1, 2]), graph.add("Gather", whole, order)])

        by_name = {
            "axes": lambda: constant(self.axes),
            "axis": lambda: constant(self.axis),
            "starts": bounds,
            "ends": bounds,
            "steps": lambda: constant(some(1, 2, -1, -2, count=count)),
            "pads": lambda: self.parameter(
                some(0, 0, 1, 2, -1, count=2 * self.rank), lambda random, shape: random.integers(-1, 3, shape)
            ),
            "repeats": lambda: self.parameter(some(1, 1, 2, 3), lambda random, shape: random.integers(0, 3, shape)),
            "shape": sizes,
            "indices": self.indices,
            "updates": lambda: self.numbers([1, *x.shape[1:]] if self.op == "ScatterND" else [1] * self.rank, dtype),
            "split": lambda: constant([1, x.shape[self.axis] - 1]),
            "K": lambda: constant([pick([1, 2])]),
            "k": lambda: self.parameter(pick([-1, 0, 2]), lambda random, shape: random.integers(-3, 4, shape)),
            "depth": lambda: constant(pick([1, 4])),
            "values": lambda: self.numbers([2], dtype),
            "condition": lambda: constant([True, False, True][: pick([1, 3])], dtypes.BOOL),
            "roi": lambda: constant([], dtypes.FLOAT),
            "scales": lambda: constant([1, 1, *some(2, 0.5, 1.5, 1, count=self.rank - 2)], dtypes.FLOAT),
            "sizes": lambda: "",
            "sequence_lens": lambda: constant(some(1, 2, count=x.shape[1] or x.shape[0])),
            "W": lambda: self.numbers([channels, channels, *some(1, 2, 3, count=self.rank - 2)], dtype),
        }
        if formal.name in by_name:
            return by_name[formal.name]()
        if formal.name in ("min", "max", "constant_value") or formal.name.endswith("zero_point"):
            return self.numbers([], dtype)
        if formal.name.endswith("_scale"):
            return constant(0.25, dtype)
        if self.op in ("MatMul", "Gemm") and formal.name == "B":
            return self.numbers([x.shape[-1], 3], dtype)
        if self.op.endswith(("Normalization", "Conv", "ConvTranspose")):
            shape = x.shape[-1:] if self.op.startswith("Layer") else [channels]
            return constant(np.arange(1, shape[0] + 1) / 2, dtype)
        return x.name if self.op == "Where" and formal.name == "X" else self.other(dtype)

    def attribute(self, name, spec):
        pick, spatial = self.pick, max(self.rank - 2, 1)
        node = SimpleNamespace(op=self.op, opset=self.graph.opset)
        if choices := attribute_values.choices(node, name):
            return pick([each for each in choices if each not in ("tf_crop_and_resize", "mean")])
        letters = "abcdefg"[: self.rank]
        by_name = {
            "axis": self.axis,
            "axes": self.axes if self.op != "Resize" else None,
            "perm": self.graph.chance.sample(range(self.rank), self.rank) or None,
            "to": pick(TYPES if self.x.dtype not in dtypes.FLOATS else [t for t in TYPES if t not in dtypes.INTEGERS]),
            "kernel_shape": [pick([1, 2, 3]) for _ in range(spatial)] if "Pool" in self.op else None,
            "strides": [pick([1, 2]) for _ in range(spatial)],
            "pads": [pick([0, 1]) for _ in range(2 * spatial)],
            "num_outputs": 2,
            "blocksize": 2,
            "size": 3,
            "num_groups": 2,
            "p": 2,
            "start": pick([0, 1, -1]),
            "end": pick([1, -1, 9]),
            "k": pick([-1, 1]),
            "equation": f"{letters},{letters}->{letters[::-1][: pick([1, 2, 9])]}",
            "value": onnx.numpy_helper.from_array(dtypes.converted(np.array([pick([0, 3])]), pick(TYPES))),
        }
        if name in by_name:
            return by_name[name]
        if spec.kind == AttributeProto.INT and spec.default in (0, 1):
            return None if name in ("sorted", "stash_type", "training_mode", "group", "batch_dims") else pick([0, 1])
        return pick([0.25, 1.5]) if spec.kind == AttributeProto.FLOAT else None


def schema_graph(chance):
    """The graph, and its model, which returns its last value."""
    graph, wanted = Graph(chance), chance.choice([1, 2, 3, 4])
    while len(graph.values) <= wanted:
        graph.grow()
    last = graph.values[-1]
    return graph, graph.model([helper.make_tensor_value_info(last.name, last.dtype, [None] * len(last.shape))])
