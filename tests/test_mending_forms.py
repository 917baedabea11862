"""Quantized models in the forms that the spec and onnxruntime allow. What should come out is computed in numpy."""

import re

import ml_dtypes
import numpy as np
import onnx
import pytest

import fixer

from .support import in_onnxruntime, refusal, rules_of

pytestmark = pytest.mark.filterwarnings("ignore")
RANDOM = np.random.default_rng(0)
# The columns differ a hundredfold, so one scale for all is too coarse.
W = RANDOM.standard_normal((32, 8), np.float32) * np.geomspace(0.02, 2, 8, dtype=np.float32)
W[0, -1] = 20
B = RANDOM.standard_normal(8, np.float32)
ONE, COLUMNS = np.abs(W).max() / 127, np.abs(W).max(0) / 127
BLOCKS = np.abs(W).reshape(2, 16, 8).max(1) / 7
NIBBLES = np.rint(W / BLOCKS.repeat(16, 0))
PACKED = (NIBBLES.T + 8).astype(np.uint8).reshape(8, 2, 16)
# The inputs lie between 0 and 1, so `xs` is far too wide, and `fine` is right.
XS, YS = np.float32(0.15), np.float32(0.16)
CONSTANTS = {
    "w": W,
    "b": B,
    "wt": W.T,
    "wk": W.T.reshape(8, 32, 1),
    "xs": XS,
    "xs1": XS.reshape(1),
    "xs2": 2 * XS,
    "xs_half": XS.astype(np.float16),
    "xs_columns": np.full(32, XS),
    "xs_for_float8": np.float32(100),
    "fine": np.float32(1 / 255),
    "ys": YS,
    "u0": np.uint8(0),
    "u3": np.uint8(3),
    "u128": np.uint8(128),
    "u200": np.uint8(200),
    "i0": np.int8(0),
    "short0": np.int16(0),
    "nibble0": np.zeros((), ml_dtypes.uint4),
    "float8_0": np.zeros((), ml_dtypes.float8_e4m3fn),
    "q": np.rint(W / ONE).astype(np.int8),
    "qt": np.rint(W.T / ONE).astype(np.int8),
    "qflat": np.rint(W / ONE).astype(np.int8).ravel(),
    "qu": (np.rint(W / ONE) + 128).astype(np.uint8),
    "qku": (np.rint(W.T / ONE) + 128).astype(np.uint8).reshape(8, 32, 1),
    "s": ONE,
    "s2": 2 * ONE,
    "s_half": ONE.astype(np.float16),
    "both": XS * ONE,
    "qc": np.rint(W / COLUMNS).astype(np.int8),
    "qct": np.rint(W / COLUMNS).astype(np.int8).T,
    "qck": np.rint(W / COLUMNS).astype(np.int8).T.reshape(8, 32, 1),
    "sc": COLUMNS,
    "sc_row": COLUMNS[None],
    "q4": NIBBLES.astype(ml_dtypes.int4),
    "s4": BLOCKS,
    "packed": PACKED[..., ::2] | PACKED[..., 1::2] << 4,
    "s4t": BLOCKS.T,
    "s4t_half": BLOCKS.T.astype(np.float16),
    "groups": np.arange(32, dtype=np.int32) // 16,
    "q8f": (W / ONE).astype(ml_dtypes.float8_e5m2),
    "q16": np.rint(W / ONE).astype(np.int16),
    "qb": np.rint(B / XS / ONE).astype(np.int32),
    "qbc": np.rint(B / XS / COLUMNS).astype(np.int32),
    "matrix": np.array([32, 8]),
    "rows": np.array([-1, 32]),
    "image": np.array([-1, 32, 1]),
    "pads": np.array([0, 0, 0, 2]),
    "one": np.array([1]),
    "two": np.array([2]),
    "zero": np.array([0]),
    "end": np.array([32]),
    "all": np.arange(32),
    "yes": np.array(True),
    "turns": np.array(1),
}


def model_of(body, opset=21, outputs="", functions=""):
    imports = [f'"" : {opset}'] if opset else []
    imports += [f'"{domain}" : 1' for domain in ("com.microsoft", "local") if f"{domain}." in body]
    header = f"<ir_version: 10, opset_import: [{', '.join(imports)}]>"
    model = onnx.parser.parse_model(f"{header} g (float[n,32] x) => (float[n,8] y{outputs}) {{ {body} }} {functions}")
    names = sorted(set(re.findall(r"\w+", body)) & CONSTANTS.keys())
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(CONSTANTS[name]), name) for name in names)
    return model


def rows(seed, count=64):
    return np.random.default_rng(seed).random((count, 32), np.float32)


def error_of(model, wanted, x):
    got = in_onnxruntime(model, {"x": x})[0]
    return np.mean(np.linalg.norm(got - wanted(x), axis=1) / np.linalg.norm(wanted(x), axis=1))


Q, DQ, MS = "QuantizeLinear", "DequantizeLinear", "com.microsoft."
WEIGHT = f"d = {DQ}(q, s) y = MatMul(j, d)"
INPUT = f"i = {Q}(x, xs, u0) j = {DQ}(i, xs, u0)"
DYNAMIC = "i, a, z = DynamicQuantizeLinear(x)"
IMAGE = "v = Reshape(x, image)"
NBITS = f"{MS}MatMulNBits<K = 32, N = 8, bits = 4, block_size = 16>"
PLAIN, BIASED = ("y = MatMul(x, w)", lambda x: x @ W), ("y = Gemm(x, w, b)", lambda x: x @ W + B)
CONV = f"{IMAGE} c = Conv(v, wk) y = Flatten(c)", PLAIN[1]
TRIPLED = "m = MatMul(x, w) y = Sum(m, m, m)", lambda x: 3 * x @ W


def between(nodes, zero="u0"):
    return f"i = {Q}(x, xs, {zero}) {nodes} j = {DQ}(k, xs, {zero}) {WEIGHT}"


def branch(name, body):
    return f"{name}_branch = {name} () => (float[n,8] r) {{ {body.replace(' y =', ' r =')} }}"


FORMS = {
    "no zero point": f"i = {Q}(x, xs) j = {DQ}(i, xs) {WEIGHT}",
    "empty zero point": f'i = {Q}(x, xs, "") j = {DQ}(i, xs, "") d = {DQ}(q, s, "") y = MatMul(j, d)',
    "zero point on one side": f"i = {Q}(x, xs1) j = {DQ}(i, xs, u0) {WEIGHT}",
    "output_dtype": f"i = {Q}<output_dtype = 3>(x, xs) j = {DQ}(i, xs) {WEIGHT}",
    "16 bits": f"i = {Q}(x, xs, short0) j = {DQ}(i, xs, short0) d = {DQ}(q16, s) y = MatMul(j, d)",
    "4-bit value": f"i = {Q}(x, xs, nibble0) j = {DQ}(i, xs, nibble0) {WEIGHT}",
    "float8": f"i = {Q}(x, xs_for_float8, float8_0) j = {DQ}(i, xs_for_float8, float8_0) d = {DQ}(q8f, s) "
    "y = MatMul(j, d)",
    "value with a scale for each column": f"i = {Q}<axis = -1>(x, xs_columns) j = {DQ}<axis = -1>(i, xs_columns) "
    + WEIGHT,
    "Constant nodes": f"c = Constant<value_float = 0.15>() z = Constant<value = uint8 {{0}}>() i = {Q}(x, c, z) "
    f"j = {DQ}(i, c, z) {WEIGHT}",
    "computed scales": f"c = Sub(xs2, xs) e = Sub(s2, s) i = {Q}(x, c) j = {DQ}(i, c) d = {DQ}(q, e) y = MatMul(j, d)",
    "scale from the data": f"m = ReduceMax<keepdims = 0>(x) c = Mul(m, xs) i = {Q}(x, c) j = {DQ}(i, c) {WEIGHT}",
    "negative axis": f"{INPUT} d = {DQ}<axis = -1>(qc, sc) y = MatMul(j, d)",
    "blocks": f"d = {DQ}<axis = 0, block_size = 16>(q4, s4) y = MatMul(x, d)",
    "transposed integers": f"{INPUT} t = Transpose(qct) d = {DQ}(t, sc) y = MatMul(j, d)",
    "transposed floats": f"{INPUT} t = {DQ}(qt, s) d = Transpose(t) y = MatMul(j, d)",
    "reshaped integers": f"{INPUT} t = Reshape(qflat, matrix) d = {DQ}(t, s) y = MatMul(j, d)",
    "reshaped floats": f"{INPUT} t = {DQ}(qflat, s) d = Reshape(t, matrix) y = MatMul(j, d)",
    "weight first": f"{INPUT} d = {DQ}(qt, s) t = Transpose(j) m = MatMul(d, t) y = Transpose(m)",
    "weight quantized in the graph": f"{INPUT} t = {Q}(w, s, i0) d = {DQ}(t, s, i0) y = MatMul(j, d)",
    "Cast and Mul": "c = Cast<to = 1>(q) d = Mul(s, c) y = MatMul(x, d)",
    "Cast, Sub and Mul": "c = Cast<to = 1>(qu) o = Constant<value = float {128}>() e = Sub(c, o) d = Mul(e, s) "
    "y = MatMul(x, d)",
    "Reshape": between("t = Reshape(i, image) k = Flatten(t)"),
    "MaxPool": between("t = Reshape(i, image) p, u = MaxPool<kernel_shape = [1]>(t) k = Reshape(p, rows)"),
    "wider Cast": between("t = Cast<to = 6>(i) k = Identity(t)").replace("(k, xs, u0)", "(k, xs)"),
    "Cast to float and back": between("t = Cast<to = 1>(i) k = Cast<to = 2>(t)"),
    "CastLike": between("k = CastLike(i, u3)"),
    "transposed value with a scale for each column": f"i = {Q}(x, xs_columns) k = Transpose(i) "
    f"t = {DQ}<axis = 0>(k, xs_columns) j = Transpose(t) {WEIGHT}",
    "Split and Concat": between("e, f = Split<axis = 1, num_outputs = 2>(i) k = Concat<axis = 1>(e, f)"),
    "Pad": between("p = Pad(i, pads, u3) k = Slice(p, zero, end, one)", "u3"),
    "Clip": between("k = Clip(i, u3, u200)", "u3"),
    "Relu": between("k = Relu(i)", "i0"),
    "integers with another reader": between("k = Identity(i)").replace(" y =", " m =")
    + " t = ArgMax<axis = 1>(i) e = Sub(t, t) f = Cast<to = 1>(e) y = Add(m, f)",
    "contributed quantizers": f"i = {MS}{Q}(x, xs, u0) j = {MS}{DQ}(i, xs, u0) d = {MS}{DQ}(q, s) y = MatMul(j, d)",
    "QLinearMatMul": f"i = {Q}(x, xs) m = QLinearMatMul(i, xs, u0, qu, s, u128, ys, u128) y = {DQ}(m, ys, u128)",
    "a dequantizer's scale that is off": f"x_quantized = {Q}(x, xs) x_DequantizeLinear_Output = {DQ}(x_quantized, xs2) "
    f"d = {DQ}(q, s) y = MatMul(x_DequantizeLinear_Output, d)",
    "QGemm to floats": f"i = {Q}(x, xs) y = {MS}QGemm(i, xs, u0, qu, s, u128)",
    "MatMulInteger without zero points": f"{DYNAMIC} m = MatMulInteger(i, q, z) c = Cast<to = 1>(m) e = Mul(s, a) "
    "y = Mul(e, c)",
    "MatMulInteger with two Muls": f"{DYNAMIC} m = MatMulInteger(i, qu, z, u128) c = Cast<to = 1>(m) e = Mul(c, s) "
    "y = Mul(e, a)",
    "MatMulInteger with stored scales": f"i = {Q}(x, xs) m = MatMulInteger(i, q) c = Cast<to = 1>(m) y = Mul(c, both)",
    "MatMulInteger with a row of scales": f"i = {Q}(x, xs) m = MatMulInteger(i, qc) c = Cast<to = 1>(m) "
    "e = Mul(c, xs) y = Mul(e, sc_row)",
    "MatMulInteger and DequantizeLinear": f"i = {Q}(x, xs) m = MatMulInteger(i, q) y = {DQ}(m, both)",
    "the same with a dynamic scale": f"{DYNAMIC} m = MatMulInteger(i, q, z) e = Mul(a, s) y = {DQ}(m, e)",
    "DynamicQuantizeMatMul": f"y = {MS}DynamicQuantizeMatMul(x, q, s)",
    "MatMulIntegerToFloat": f"i = {Q}(x, xs) y = {MS}MatMulIntegerToFloat(i, q, xs, s)",
    "dynamic quantizer and DequantizeLinear": f"{DYNAMIC} k = Identity(i) j = {DQ}(k, a, z) {WEIGHT}",
    "MatMulNBits": f"y = {NBITS}(x, packed, s4t)",
    "MatMulNBits with groups": f'y = {NBITS}(x, packed, s4t, "", groups)',
    "table": f"t = Gather(q, all) d = {DQ}(t, s) y = MatMul(x, d)",
    "table in blocks": f"d = {MS}GatherBlockQuantized<block_size = 16, quantize_axis = 0>(q4, all, s4) "
    "y = MatMul(x, d)",
    "If": f"y = If(yes) <{branch('then', f'{INPUT} {WEIGHT}')}, {branch('else', f'{INPUT} {WEIGHT}')}>",
    "If that reads outer integers": f"i = {Q}(x, xs, u0) y = If(yes) "
    f"<{branch('then', f'j = {DQ}(i, xs, u0) {WEIGHT}')}, {branch('else', ' y = MatMul(x, w)')}>",
    "Loop": "o = MatMul(x, w) y = Loop(turns, yes, o) <body = turn (int64 t, bool c, float[n,8] p) => "
    f"(bool e, float[n,8] r) {{ e = Identity(c) {INPUT} d = {DQ}(q, s) r = MatMul(j, d) }}>",
}
WITH_OTHER_REFERENCES = {
    "bias": (f"{INPUT} d = {DQ}(q, s) c = {DQ}(qb, both) y = Gemm(j, d, c)", BIASED),
    "bias of computed scales": (
        f"{INPUT} d = {DQ}(qc, sc) e = Mul(xs, sc) c = {DQ}<axis = 0>(qbc, e) y = Gemm(j, d, c)",
        BIASED,
    ),
    "QGemm with a bias": (
        f"i = {Q}(x, xs) m = {MS}QGemm(i, xs, u0, qu, s, u128, qb, ys, u128) y = {DQ}(m, ys, u128)",
        BIASED,
    ),
    "QGemm with alpha": (
        f"i = {Q}(x, xs) y = {MS}QGemm<alpha = 0.5>(i, xs, u0, qu, s, u128, qb)",
        ("y = Gemm<alpha = 0.5, beta = 0.5>(x, w, b)", lambda x: (x @ W + B) / 2),
    ),
    "MatMulInteger with a bias of integers": (
        f"i = {Q}(x, xs) m = MatMulInteger(i, q) e = Add(qb, m) c = Cast<to = 1>(e) y = Mul(c, both)",
        BIASED,
    ),
    "fused bias": (f'y = {MS}DynamicQuantizeMatMul(x, q, s, "", b)', BIASED),
    "MatMulNBits with a bias": (f'y = {NBITS}(x, packed, s4t, "", "", b)', BIASED),
    "QLinearConv with one zero point": (
        f"{IMAGE} i = {Q}(v, xs) c = QLinearConv(i, xs, u0, qck, sc, i0, ys, u128) "
        f"f = {DQ}(c, ys, u128) y = Flatten(f)",
        CONV,
    ),
    "ConvInteger": (
        f"{IMAGE} i, a, z = DynamicQuantizeLinear(v) m = ConvInteger(i, qku, z, u128) c = Cast<to = 1>(m) "
        "e = Mul(a, s) f = Mul(c, e) y = Flatten(f)",
        CONV,
    ),
    "a weight with two scales": (
        f"{INPUT} d = {DQ}(q, s) e = {DQ}(q, s2) m = MatMul(j, d) p = MatMul(j, e) y = Add(m, p)",
        ("e = Add(w, w) m = MatMul(x, w) p = MatMul(x, e) y = Add(m, p)", TRIPLED[1]),
    ),
    "shared quantizer and weight": (
        f"{INPUT} k = {DQ}(i, xs, u0) d = {DQ}(q, s) m = MatMul(j, d) p = Gemm(k, d) y = Sum(m, p, p)",
        TRIPLED,
    ),
    "QLinearAdd without a last zero point": (
        f"{INPUT} k = {MS}QLinearAdd(i, xs, u0, i, xs, u0, xs2) e = {DQ}(k, xs2) t = Add(e, j) d = {DQ}(q, s) "
        "y = MatMul(t, d)",
        TRIPLED,
    ),
    "shared product of scales": (
        f"{DYNAMIC} e = Mul(a, s) m = MatMulInteger(i, q, z) c = Cast<to = 1>(m) f = Mul(c, e) "
        "p = MatMulInteger(i, qu, z, u128) o = Cast<to = 1>(p) r = Mul(o, e) y = Sum(f, r, r)",
        TRIPLED,
    ),
    "a reference that computes its weight": (f"{INPUT} {WEIGHT}", ("t = Transpose(wt) y = MatMul(x, t)", PLAIN[1])),
}
CASES = {name: (body, PLAIN) for name, body in FORMS.items()} | WITH_OTHER_REFERENCES


def mended(model, reference, wanted, share, **options):
    bound = share * error_of(model, wanted, rows(1))
    result = fixer.fix(model, against=reference, inputs=[rows(1)], metric={"y:relative": bound}, **options)
    onnx.checker.check_model(result.model, full_check=True)
    assert result.changed and not result.interface_changes
    assert error_of(result.model, wanted, rows(2, 256)) <= bound
    return result


@pytest.mark.parametrize("share", [0.7, 0.1])
@pytest.mark.parametrize("form", CASES)
def test_each_form_is_mended(form, share):
    body, (reference, wanted) = CASES[form]
    model = onnx.shape_inference.infer_shapes(model_of(body))
    graph = mended(model, model_of(reference), wanted, share).model.graph
    kept = {info.name for info in model.graph.value_info} & {name for node in graph.node for name in node.output}
    assert kept <= {info.name for info in graph.value_info}


@pytest.mark.parametrize(
    "body",
    [
        f"i = {Q}(h, xs_half, u0) j = {DQ}(i, xs_half, u0) d = {DQ}(q, s_half) m = MatMul(j, d)",
        f"m = {NBITS}(h, packed, s4t_half)",
    ],
)
def test_scales_may_be_float16(body):
    mended(model_of(f"h = Cast<to = 10>(x) {body} y = Cast<to = 1>(m)"), model_of(PLAIN[0]), PLAIN[1], 0.4)


@pytest.mark.parametrize("opset", [10, 13, 19, 23])
@pytest.mark.parametrize("form", ["no zero point", "QLinearMatMul", "contributed quantizers"])
def test_each_opset_is_mended(form, opset):
    mended(model_of(FORMS[form], opset), model_of(PLAIN[0], opset), PLAIN[1], 0.05)


def test_a_model_may_import_only_the_contributed_opset():
    result = mended(model_of(FORMS["MatMulNBits"], opset=None), model_of(PLAIN[0]), PLAIN[1], 0.5)
    assert rules_of(result) == {"more-bits"}


@pytest.mark.parametrize(
    "body",
    [
        f"y = {MS}DynamicQuantizeMatMul(x, q, s)",
        f"i = {MS}{Q}(x, xs, u0) y = {MS}QGemm(i, xs, u0, qu, s, u128)",
        f"i = {MS}{Q}(x, xs, u0) j = {MS}{DQ}(i, xs, u0) d = {MS}{DQ}(q, s) y = {MS}FusedMatMul(j, d)",
    ],
)
@pytest.mark.parametrize("share", [0.7, 0.02])
def test_a_cure_may_need_the_standard_opset_too(body, share):
    mended(model_of(body, opset=None), model_of(PLAIN[0]), PLAIN[1], share)


def test_a_model_with_float_weights_gets_16_bits_for_its_values():
    result = mended(model_of(f"{INPUT} y = MatMul(j, w)"), model_of(PLAIN[0]), PLAIN[1], 0.005)
    assert rules_of(result) == {"more-bits"}


def test_each_call_of_a_function_is_mended():
    function = f"""<domain: "local", opset_import: ["" : 21]> Dense (v, c, t, e) => (r) {{
        i = {Q}(v, c) j = {DQ}(i, c) d = {DQ}(t, e) r = MatMul(j, d) }}"""
    model = model_of("m = local.Dense(x, xs, q, s) p = local.Dense(x, fine, qc, sc) y = Sum(m, p, p)", 21, "", function)
    mended(model, model_of(TRIPLED[0]), TRIPLED[1], 0.1)


def test_integers_that_are_an_output_stay_as_they_are():
    model = model_of(f"{INPUT} {WEIGHT}", outputs=", uint8[n,32] i")
    result = mended(model, model_of(PLAIN[0]), PLAIN[1], 0.1)
    np.testing.assert_array_equal(in_onnxruntime(result.model, {"x": rows(2)})[1], np.rint(rows(2) / XS))


def test_a_dequantizer_with_another_scale_keeps_its_meaning():
    model = model_of(f"{INPUT} k = {DQ}(i, xs2, u0) t = Add(j, k) d = {DQ}(q, s) y = MatMul(t, d)")
    mended(model, model_of(TRIPLED[0]), TRIPLED[1], 0.8)


def test_weights_in_external_data_are_mended(tmp_path):
    paths = tmp_path / "int8.onnx", tmp_path / "float.onnx"
    for path, body in zip(paths, (FORMS["transposed integers"], PLAIN[0])):
        onnx.save(model_of(body), path, save_as_external_data=True, location=f"{path.name}.data", size_threshold=0)
    result = fixer.fix(paths[0], against=paths[1], inputs=[rows(1)], metric="relative=0.002")
    assert error_of(result.model, PLAIN[1], rows(2)) <= 0.002


@pytest.mark.parametrize("options", [{"without": ["com.microsoft"]}, {"opset": 13}, {"target": "spec"}])
def test_a_mended_model_meets_the_other_demands(options):
    result = mended(model_of(FORMS["no zero point"], 17), model_of(PLAIN[0], 17), PLAIN[1], 0.02, **options)
    assert {node.domain for node in result.model.graph.node} == {""}


def test_a_form_without_a_cure_is_refused():
    body = f"i = {Q}(x, xs) t = BitwiseOr(i, u0) m = MatMulInteger(t, q) c = Cast<to = 1>(m) y = Mul(c, both)"
    assert refusal(model_of(body), against=model_of(PLAIN[0]), inputs=[rows(1)], metric="relative=0.001")
