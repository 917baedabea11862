"""Random graphs with dynamic dimensions. A step is kept only if onnxruntime runs it at every size."""

import numpy as np
import onnx
from onnx import helper

from .support import in_onnxruntime

SIZES = ({"n": 1, "h": 4, "w": 9}, {"n": 3, "h": 12, "w": 5}, {"n": 2, "h": 7, "w": 16})
END = (1 << 63) - 1


class Builder:
    def __init__(self, chance):
        self.chance, self.nodes = chance, []

    def add(self, op, *inputs, outputs=1, **attributes):
        names = [name if isinstance(name, str) else self.constant(name) for name in inputs]
        made = [f"v{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op, names, made, **attributes))
        return self.chance.choice(made)

    def constant(self, values):
        return self.add("Constant", value=onnx.numpy_helper.from_array(np.asarray(values)))

    def size(self, value, rank):
        """A vector of one size, computed from the shape of a value."""
        pick = self.chance.choice
        size = self.add("Gather", self.add("Shape", value), [self.chance.randrange(-rank, rank)])
        for op in self.chance.choices(["Add", "Sub", "Mul", "Div", "Min", "Max", "Mod", "Where"], k=pick([0, 1, 2])):
            number = [pick([1, 2, 3, 5])]
            is_choice = op == "Where"
            size = self.add(op, self.add("Equal", size, number), [2], size) if is_choice else self.add(op, size, number)
        return size

    def step(self, x, other, smallest):
        rank = len(smallest)
        add, pick, axis = self.add, self.chance.choice, self.chance.randrange(-rank, rank)

        def some(*choices, count=rank - 2):
            return [pick(choices) for _ in range(count)] or [1]

        def bound():
            return pick([[pick([0, 1, 2, 6, -1, -3, -9, END, -END])], self.size(other, rank)])

        window = {"strides": some(1, 2, 3), "pads": some(0, 1, count=2 * rank - 4)}
        # onnxruntime forgives a window that is longer than its axis, which inference states as a condition.
        fitting = [min(size, pick([2, 3])) for size in smallest[2:]] or [1]
        kernel = np.ones((2, 2, *some(1, 2, 3)), np.float32)
        return pick([
            lambda: add("Conv", x, kernel, dilations=some(1, 2), **window),
            lambda: add("Conv", x, kernel, strides=some(1, 2, 3), auto_pad=pick(["SAME_UPPER", "VALID"])),
            lambda: add("ConvTranspose", x, kernel, **window),
            lambda: add(pick(["MaxPool", "AveragePool"]), x, kernel_shape=fitting, ceil_mode=pick([0, 1]), **window),
            lambda: add("Pad", x, some(0, 0, 1, 2, -1, count=2 * rank)),
            lambda: add("Slice", x, bound(), bound(), [axis], [pick([1, 1, 2, 3, -1, -2])]),
            lambda: add("Split", x, axis=axis, num_outputs=2, outputs=2),
            lambda: add("Concat", x, pick([x, other]), axis=axis),
            lambda: add("Tile", x, some(1, 1, 2, count=rank)),
            lambda: add("Resize", x, "", np.array(some(1, 1, 2, 0.5, 1.5, 0.3, count=rank), np.float32)),
            lambda: add("Reshape", x, pick([[0, -1], [0, 2, -1], [-1, 2, 1, 1]])),
            lambda: add("Reshape", x, add("Concat", self.size(x, rank), [-1], axis=0)),
            lambda: add("Expand", add("Unsqueeze", x, [-1]), self.size(other, rank)),
            lambda: add("ConstantOfShape", add("Concat", self.size(x, rank), self.size(other, rank), axis=0)),
            lambda: add("Gather", x, add("Range", 0, add("Squeeze", self.size(x, rank)), pick([1, 2])), axis=axis),
            lambda: add("Transpose", x, perm=self.chance.sample(range(rank), rank)),
            lambda: add("ReduceMax", x, [axis], keepdims=pick([0, 1])),
            lambda: add("Flatten", x, axis=axis),
            lambda: add(pick(["Add", "MatMul"]), x, other),
            lambda: add("Cast", add("NonZero", x), to=onnx.TensorProto.FLOAT),
        ])()  # fmt: skip

    def model(self, outputs):
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", 2, "h", "w"])
        graph = helper.make_graph(self.nodes, "random", [x], [onnx.ValueInfoProto(name=name) for name in outputs])
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 22)])


def random_graph(chance):
    """A model that returns every value, and the sizes and inputs that it runs on."""
    runs = [(sizes, {"x": np.ones([sizes["n"], 2, sizes["h"], sizes["w"]], np.float32)}) for sizes in SIZES]
    builder, smallest = Builder(chance), {"x": [1, 2, 4, 5]}
    for _ in range(12):
        kept, x = len(builder.nodes), chance.choice(list(smallest)[-2:])
        other = chance.choice([name for name, shape in smallest.items() if len(shape) == len(smallest[x])])
        made = builder.step(x, other, smallest[x])
        try:
            arrays = [in_onnxruntime(builder.model([made]), feeds)[0] for _, feeds in runs]
        except Exception:
            arrays = []
        if arrays and all(0 < array.size < 20_000 and 0 < array.ndim < 6 for array in arrays):
            smallest[made] = np.min([array.shape for array in arrays], 0).tolist()
        else:
            del builder.nodes[kept:]
    return builder.model([name for node in builder.nodes for name in node.output]), runs
