from __future__ import annotations

from fixer.plugin import Context, Meaning, Node, Problem, Repair, Rule, dtypes, schemas


class DoubleResult(Rule):
    """A double model passes through an operator that always yields float32, and expects double back.

    The tree ensembles and most other operators of `ai.onnx.ml` do that.

        before: y: double = TreeEnsembleRegressor(x: double)
        after:  y: double = Cast<to = double>(TreeEnsembleRegressor(x))

    Safety: safe. The values keep the precision that the operator has.
    """

    name = "double-result"
    operators = (
        "TreeEnsembleRegressor", "TreeEnsembleClassifier", "LinearRegressor", "LinearClassifier", "SVMRegressor",
        "SVMClassifier", "Scaler", "Normalizer", "OneHotEncoder", "FeatureVectorizer",
    )  # fmt: skip
    domains = (schemas.ML,)
    faults = (None,)
    cures = ("Type (tensor(double)) of output arg", "Inferred elem type differs from existing elem type")

    def match(self, node: Node, context: Context) -> Problem | None:
        index, output = len(node.outputs) - 1, node.outputs[-1]
        sources = (*node.inputs, *(port.value for port in context.model.main.inputs))
        if output.fact.dtype != dtypes.FLOAT or all(value.fact.dtype != dtypes.DOUBLE for value in sources):
            return None
        now, then = (context.trial({output: output.fact.with_dtype(dtype)}) for dtype in (dtypes.FLOAT, dtypes.DOUBLE))
        if (then.outputs, then.faults) >= (now.outputs, now.faults):
            return None
        repair = Repair(
            "cast the result to double",
            lambda edit: edit.cast_output(node, index, dtypes.DOUBLE),
            meaning=Meaning.SAME_ELEMENTS,
        )
        return Problem(f"{node.op} yields float, and the model expects {output.name!r} as double", repair)
