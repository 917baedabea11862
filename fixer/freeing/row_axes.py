"""The axes along which an operator is known to keep elements apart. One that is not listed keeps none."""

from __future__ import annotations

from collections.abc import Callable, Collection

from ..graph import schemas
from ..graph.view import Node
from ..inference.operators import Trait, has_trait

_SOFTMAX_OF_ONE_AXIS = 13
Apart = Callable[[Node, int, int], Collection[int]]
"""From the node, the index of an operand and its rank."""
_APART: dict[str, Apart] = {}


def kept_apart(node: Node, index: int, rank: int) -> Collection[int]:
    """Those of an operand on which each part of the result follows from its own part of the operand alone."""
    if node.domain not in (*schemas.STANDARD_DOMAINS, schemas.MICROSOFT):
        return ()
    if apart := _APART.get(node.op):
        return apart(node, index, rank)
    return range(rank) if has_trait(node.op, Trait.ELEMENTWISE) else ()


def _keeps(operators: str) -> Callable[[Apart], Apart]:
    def register(apart: Apart) -> Apart:
        _APART.update(dict.fromkeys(operators.split(), apart))
        return apart

    return register


def _all_but(rank: int, axes: Collection[int]) -> set[int]:
    return set(range(rank)) - {axis % rank for axis in axes}


@_keeps("Sum Mean Sin Cos Tan Sinh Cosh Swish Bernoulli RandomNormalLike RandomUniformLike StringConcat RegexFullMatch")
@_keeps("Optional OptionalGetElement SequenceConstruct SequenceInsert SequenceErase SequenceAt NonZero Compress")
@_keeps("QuickGelu QLinearAdd QLinearMul QLinearSigmoid QLinearLeakyRelu QLinearWhere If Loop")
def _elementwise(node: Node, index: int, rank: int) -> Collection[int]:
    return range(rank)


@_keeps("Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile OneHot QuantizeLinear DequantizeLinear")
@_keeps("LabelEncoder CategoryMapper Binarizer OneHotEncoder")
def _of_its_data(node: Node, index: int, rank: int) -> Collection[int]:
    return () if index else range(rank)


@_keeps("Conv ConvTranspose ConvInteger QLinearConv FusedConv NhwcConv Col2Im DepthToSpace SpaceToDepth STFT LRN")
@_keeps("MaxPool AveragePool LpPool GlobalMaxPool GlobalAveragePool GlobalLpPool InstanceNormalization Multinomial")
@_keeps("GroupNormalization QLinearAveragePool QLinearGlobalAveragePool AffineGrid TfIdfVectorizer")
def _batch_of_its_data(node: Node, index: int, rank: int) -> Collection[int]:
    return () if index else (0,)


@_keeps("GridSample MaxUnpool NonMaxSuppression NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss TensorScatter")
@_keeps("MultiHeadAttention GroupQueryAttention RotaryEmbedding EmbedLayerNormalization")
def _batch_of_each(node: Node, index: int, rank: int) -> Collection[int]:
    return (0,)


@_keeps("Attention")
def _of_attention(node: Node, index: int, rank: int) -> Collection[int]:
    """onnxruntime's stacks the keys and the values of its cache in front of the batch."""
    return (1,) if node.domain and index == 4 else (0,)


@_keeps("BatchNormalization")
def _by_stored_statistics(node: Node, index: int, rank: int) -> Collection[int]:
    return () if index or node.attr("training_mode") or any(node.outputs[1:]) else _all_but(rank, [1])


@_keeps("Scaler Normalizer Imputer ArrayFeatureExtractor FeatureVectorizer ZipMap LinearClassifier LinearRegressor")
@_keeps("SVMClassifier SVMRegressor TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor MatMulNBits MatMulBnb4")
@_keeps("BiasGelu FastGelu SkipLayerNormalization SkipSimplifiedLayerNormalization")
def _but_the_features(node: Node, index: int, rank: int) -> Collection[int]:
    return range(rank - 1)


@_keeps("Trilu Det")
def _but_the_matrix(node: Node, index: int, rank: int) -> Collection[int]:
    return range(rank - 2)


@_keeps("MatMul MatMulInteger MatMulIntegerToFloat QLinearMatMul Gemm FusedGemm FusedMatMul QGemm")
def _but_the_summed_axis(node: Node, index: int, rank: int) -> Collection[int]:
    right = 3 if node.op in ("QLinearMatMul", "QGemm") else 1
    if index not in (0, right):
        return range(rank) if node.op.endswith("Gemm") else ()
    is_last = (index == 0) != bool(node.attr("transB" if index else "transA"))
    return (
        ()
        if rank < 2 or node.attr("transBatchA") or node.attr("transBatchB")
        else _all_but(rank, [-1 if is_last else -2])
    )


@_keeps("Einsum")
def _of_the_result(node: Node, index: int, rank: int) -> Collection[int]:
    operands, arrow, result = node.attr("equation").replace(" ", "").partition("->")
    own = operands.split(",")[index]
    letters = own.replace("...", "." * (rank - len(own) + 3))
    kept = result if arrow else "." + "".join(letter for letter in operands if operands.count(letter) == 1)
    return [axis for axis, letter in enumerate(letters) if letter in kept and (letter == "." or own.count(letter) == 1)]


@_keeps("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp")
@_keeps("ReduceSumSquare MeanVarianceNormalization")
def _but_its_axes(node: Node, index: int, rank: int) -> Collection[int]:
    axes = node.integers("axes")
    if index or (axes is None and node.input("axes")):
        return ()
    return _all_but(rank, axes or ([] if node.attr("noop_with_empty_axes") else range(rank)))


@_keeps("ArgMax ArgMin TopK LpNormalization CumSum CumProd DFT Softmax LogSoftmax Hardmax QLinearSoftmax")
@_keeps("LayerNormalization RMSNormalization SimplifiedLayerNormalization SplitToSequence")
def _but_its_axis(node: Node, index: int, rank: int) -> Collection[int]:
    axes = node.integers("axis") or ([] if node.input("axis") else [-2 if node.op == "DFT" else -1])
    is_old_softmax = node.op.endswith("max") and not node.domain and node.opset < _SOFTMAX_OF_ONE_AXIS
    takes_all_behind = is_old_softmax or (node.op.endswith("Normalization") and node.op != "LpNormalization")
    if index or not axes:
        return ()
    return range(axes[0] % rank) if takes_all_behind else _all_but(rank, axes)


@_keeps("Concat QLinearConcat Split GatherElements ScatterElements")
def _but_where_it_joins(node: Node, index: int, rank: int) -> Collection[int]:
    return _all_but(rank, [node.attr("axis")])


@_keeps("ConcatFromSequence")
def _of_its_items(node: Node, index: int, rank: int) -> Collection[int]:
    return _all_but(rank, [] if node.attr("new_axis") else [node.attr("axis")])


@_keeps("Gather GatherBlockQuantized")
def _but_where_it_looks_up(node: Node, index: int, rank: int) -> Collection[int]:
    return range(rank) if index == 1 else _all_but(rank, [node.attr("axis", node.attr("gather_axis", 0))])


@_keeps("GatherND ScatterND")
def _but_where_its_tuples_point(node: Node, index: int, rank: int) -> Collection[int]:
    first, depth = node.attr("batch_dims", 0), (node.inputs[1].fact.shape or (None,))[-1]
    if index:
        return range(rank - (index == 1))
    return _all_but(rank, range(first, first + depth)) if isinstance(depth, int) else ()


@_keeps("Slice")
def _but_where_it_cuts(node: Node, index: int, rank: int) -> Collection[int]:
    starts = node.input("starts")
    count = len(node.attr("starts", ())) if starts is None else starts.fact.size
    axes = node.integers("axes") or (None if node.input("axes") or count is None else range(count))
    return () if index or axes is None else _all_but(rank, axes)


@_keeps("Pad")
def _but_where_it_pads(node: Node, index: int, rank: int) -> Collection[int]:
    pads, axes = node.input("pads"), node.integers("axes") if node.input("axes") else range(rank)
    amounts = node.integers("pads") if pads is None or pads.fact.value is None else pads.fact.value.ravel().tolist()
    if index or amounts is None or axes is None:
        return ()
    return _all_but(rank, [axis for axis, *both in zip(axes, amounts, amounts[len(axes) :]) if both != [0, 0]])


@_keeps("Resize Upsample CenterCropPad")
def _where_the_size_stays(node: Node, index: int, rank: int) -> Collection[int]:
    before, after = node.inputs[0].fact.shape or (), node.outputs[0].fact.shape or ()
    is_cropped = node.attr("coordinate_transformation_mode") == "tf_crop_and_resize"
    return () if index or is_cropped else [axis for axis, (a, b) in enumerate(zip(before, after)) if a == b]


@_keeps("RNN GRU LSTM")
def _of_a_recurrence(node: Node, index: int, rank: int) -> Collection[int]:
    return {0: (1 - node.attr("layout", 0),), 4: (0,)}.get(0 if index in (5, 6) else index, ())


@_keeps("ReverseSequence")
def _but_the_time(node: Node, index: int, rank: int) -> Collection[int]:
    return range(rank) if index else _all_but(rank, [node.attr("time_axis")])


@_keeps("Scan")
def _but_what_it_scans(node: Node, index: int, rank: int) -> Collection[int]:
    """Without a state, no turn tells another anything."""
    count = node.attr("num_scan_inputs")
    states = len(node.inputs) - count
    if index < states or not states:
        return range(rank)
    return _all_but(rank, [(node.attr("scan_input_axes") or [0] * count)[index - states]])
