"""The operators of ai.onnx.ml for which ONNX infers too little."""

from __future__ import annotations

from ...graph import dtypes
from ...graph.facts import Fact
from ...graph.schemas import ML
from ...sizes import algebra
from ...sizes.algebra import Dim
from ..call import Call, infers, shaped
from ..traits import Trait, declare


def _rows(call: Call) -> Dim:
    shape = call.fact(0).shape
    return call.fresh() if shape is None or len(shape) > 2 else shape[0] if len(shape) == 2 else 1


def _labels(call: Call) -> tuple[int, int]:
    """The type and the number of the class labels."""
    strings = call.attr("classlabels_strings")
    numbers = call.attr("classlabels_ints") or call.attr("classlabels_int64s") or ()
    return dtypes.STRING if strings else dtypes.INT64, len(strings or numbers)


@infers("Binarizer Imputer Normalizer Scaler", ML)
def same_shape(call: Call) -> Fact:
    return shaped(call.fact(0).shape)


@infers("LinearRegressor SVMRegressor TreeEnsembleRegressor TreeEnsemble", ML)
def regressor(call: Call) -> Fact:
    return shaped([_rows(call), call.attr("n_targets") or call.attr("targets", 1)])


@infers("LinearClassifier TreeEnsembleClassifier SVMClassifier", ML)
def classifier(call: Call) -> list[Fact]:
    dtype, classes = _labels(call)
    rows = _rows(call)
    if call.node.op == "SVMClassifier" and not call.attr("prob_a") and call.attr("vectors_per_class") and classes > 2:
        classes = classes * (classes - 1) // 2
    return [shaped([rows], dtype=dtype), shaped([rows, classes if classes > 1 else call.fresh()])]


@infers("ArrayFeatureExtractor", ML)
def feature_extractor(call: Call) -> Fact:
    shape, count = call.ranked(0, 1), algebra.product(call.shape(1))
    # onnxruntime gives a vector's picks a leading axis, and ONNX's inference does not.
    return shaped(None if len(shape) == 1 else [*shape[:-1], count])


@infers("FeatureVectorizer", ML)
def feature_vectorizer(call: Call) -> Fact:
    return shaped([_rows(call), sum(call.attr("inputdimensions"))])


@infers("DictVectorizer", ML)
def dict_vectorizer(call: Call) -> Fact:
    element = call.fact(0).element
    vocabulary = call.attr("string_vocabulary") or call.attr("int64_vocabulary")
    return shaped([1, len(vocabulary)], dtype=element.dtype if element else 0)


@infers("ZipMap", ML)
def zip_map(call: Call) -> Fact:
    return Fact(kind="sequence", element=Fact(_labels(call)[0], kind="map", element=Fact(dtypes.FLOAT, ())))


declare(
    Trait.NO_SUM | Trait.HAS_THRESHOLDS | Trait.READS_NAN,
    "TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor Binarizer Imputer",
)
