"""Lowers a forest of 500 trees of depth 12, and times the result beside onnxruntime's own kernel.

python -m benchmarks.forest
"""

import timeit

import numpy as np
import onnxruntime
import skl2onnx
from sklearn.ensemble import RandomForestClassifier

import fixer


def seconds(model, rows):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return min(timeit.repeat(lambda: session.run(None, {"X": rows}), number=3, repeat=5))


def main():
    random = np.random.default_rng(0)
    data = random.standard_normal((4000, 20), np.float32)
    labels = np.digitize(data[:, :4].sum(1) + random.standard_normal(len(data)), [-1, 1])
    forest = RandomForestClassifier(500, max_depth=12, random_state=0, n_jobs=-1).fit(data, labels)
    model = skl2onnx.to_onnx(forest, data[:1], options={"zipmap": False}, target_opset={"": 18, "ai.onnx.ml": 3})
    lowered = fixer.fix(model, without="ai.onnx.ml").model
    nodes = sum(tree.tree_.node_count for tree in forest.estimators_)
    print(f"{nodes} nodes, {lowered.ByteSize() / nodes:.0f} bytes for each")
    for count in (1, 100, 1000):
        print(
            f"{count} rows: {seconds(lowered, data[:count]) / seconds(model, data[:count]):.1f} times the kernel's time"
        )


if __name__ == "__main__":
    main()
