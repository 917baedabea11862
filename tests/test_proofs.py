"""Z3 proves the lowerings and the workarounds that `fixtures/proofs.toml` lists."""

import contextlib
import re
import tomllib

import numpy as np
import pytest
import z3

import fixer
from fixer.graph import dtypes
from fixer.plugin import lowering as make_lowering
from fixer.rewriter import registry

from .cases import of_kind
from .lowering_examples import LOWERINGS, Unsuited, built, examples_of, forcing, variants_of
from .proofs import terms
from .proofs.evaluator import Evaluator
from .proofs.prover import Refuted, inputs_of, prove
from .support import ROOT, assert_close, in_onnxruntime, rules_of

PROOFS = tomllib.loads((ROOT / "fixtures" / "proofs.toml").read_text("utf-8"))


def statements_of(name):
    for text in PROOFS["lowerings"][name]:
        opset, model = re.fullmatch(r"(?:at opset (\d+): )?(.*)", text, re.DOTALL).groups()
        yield from examples_of(LOWERINGS[name]) if text == "example" else [(int(opset or 18), model)]


STATEMENTS = {f"{n}-{i}": (n, *each) for n in PROOFS["lowerings"] for i, each in enumerate(statements_of(n))}


def lowered(model, lowering, add_rule):
    """By each variant that takes the model. No run checks them, so the proof alone must find a fault."""
    for arguments in variants_of(lowering):
        add_rule(forcing(lowering, arguments))
        with contextlib.suppress(Unsuited):
            result = fixer.fix(model, target="spec", verify="static")
            assert lowering.name in rules_of(result)
            yield result.model


@pytest.mark.parametrize("statement", STATEMENTS)
def test_a_lowering_gives_what_its_node_gives_for_all_values(statement, add_rule):
    name, opset, text = STATEMENTS[statement]
    model, _ = built(text, opset, np.random.default_rng(0))
    paths = [prove(model, result) for result in lowered(model, LOWERINGS[name], add_rule)]
    assert paths and all(paths)


@pytest.mark.parametrize(("rule", "name"), [(rule, name) for rule, names in PROOFS["rules"].items() for name in names])
def test_a_workaround_gives_what_its_model_gives_for_all_values(rule, name):
    (case,) = (case for case in of_kind("repair") if (case.rule, case.name) == (rule, name))
    result = fixer.fix(case.build(), **case.arguments)
    assert rule in rules_of(result) and prove(case.build(), result.model)


def test_most_are_proved():
    proved = {*PROOFS["lowerings"], *PROOFS["rules"]}
    assert proved.isdisjoint(PROOFS["unproved"]) and proved >= PROOFS["in-part"].keys()
    assert {*proved, *PROOFS["unproved"]} <= registry.all_rules().keys()
    assert len(proved) >= 0.8 * (len(proved) + len(PROOFS["unproved"]))


@pytest.mark.parametrize("statement", STATEMENTS)
def test_the_evaluator_agrees_with_onnxruntime(statement):
    """Its terms are worked out at numbers, as a proof is worth no more than the meanings that it rests on."""
    _, opset, text = STATEMENTS[statement]
    model, feeds, wanted = next(runs_of(text, opset))
    assert_close(worked_out(model, feeds), wanted)


def runs_of(text, opset):
    """On whole numbers, with ties and of both signs. The baseline's repairs give each node a kernel."""
    for seed in range(99):
        random = np.random.default_rng(seed)
        model, feeds = built(text, opset, random)
        for name, array in feeds.items():
            lowest = 0 if array.dtype.kind in "bu" or seed > 30 else -3
            choices = [number for number in range(lowest, 4) if number or name != "d"]
            feeds[name] = np.asarray(random.choice(choices, array.shape), array.dtype)
        try:
            outputs = in_onnxruntime(fixer.fix(model, verify="static").model, feeds)
        except Exception:
            continue
        yield model, feeds, outputs


def worked_out(model, feeds):
    infos = (info for info in model.graph.input if info.name in feeds)
    sizes = {d.dim_param: n for info in infos for d, n in zip(info.type.tensor_type.shape.dim, feeds[info.name].shape)}
    unknown = dict(inputs_of(model, sizes))
    numbers = [pair for name in unknown for pair in zip(unknown[name].array.flat, terms.known(feeds[name]).terms.flat)]

    def decided(tensor):
        def value(term):
            return terms.value_of(z3.simplify(z3.substitute(term, *numbers)), tensor.dtype)

        array = tensor.array if tensor.is_known else terms.each(value, tensor.array)
        return terms.known(array.astype(dtypes.to_numpy(tensor.dtype)))

    return [decided(tensor).array for tensor in Evaluator(model, decided).outputs(unknown)]


# The model, and a wrong way to write its last node.
WRONG = {
    "a remainder with the sign of the dividend": (
        "(int8[1] x, int8[1] d) => (y) { y = Mod(x, d) }",
        lambda op, x, d: op.Sub(x, op.Mul(op.Div(x, d), d)),
    ),
    "a comparison by a difference that overflows": (
        "(int32[n] a, int32[n] b) => (y) { y = Less(a, b) }",
        lambda op, a, b: op.Less(op.Sub(a, b), 0),
    ),
    "one number in four billion": (
        "(int32[n] a) => (y) { y = Identity(a) }",
        lambda op, a: op.Where(op.Equal(op.Mul(a, 7), 1234567), 0, a),
    ),
    "a negative index that is not wrapped": (
        "(float[2,3] x, int64[2,1] i) => (y) { y = GatherElements<axis = 1>(x, i) }",
        lambda op, x, i: op.Gather(op.Reshape(x, [-1]), op.Add(i, [[0], [3]])),
    ),
    "a size of 0 that is read as kept": (
        "(float[n,m] x) => (y) <int64[1] a = {0}> { y = Unsqueeze(x, a) }",
        lambda op, x, _: op.Reshape(x, op.vector([1, *op.sizes(x)])),
    ),
    "the last of equal elements": (
        "(float[3] x) => (y) { y = ArgMax(x) }",
        lambda op, x: op.ArgMax(x, select_last_index=1),
    ),
    "a pad that crops": (
        "(float[3] x, int64[2] p) => (y) { y = Pad(x, p) }",
        lambda op, x, p: op.Pad(x, op.Max(p, 0)),
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_planted_wrong_lowering_fails_its_proof(name, add_rule):
    text, write = WRONG[name]
    planted = make_lowering(name="planted")(lambda op, node: write(op, *node.inputs))()
    model, _ = built(text, 18, np.random.default_rng(0))
    (result,) = lowered(model, planted, add_rule)
    with pytest.raises(Refuted):
        prove(model, result)
