"""Each lowering passes the check of its rewrite on seeded variants of its examples."""

import contextlib
import os
import re
import zlib
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import fixer
from fixer.graph import schemas
from fixer.inference import attribute_values

from .lowering_examples import EXAMPLES, Unsuited, built, forcing, variants_of
from .support import in_onnxruntime, rules_of

VARIANTS = int(os.environ.get("FIXER_LOWERING_VARIANTS", 2))
TRIES = 12
OTHER_TYPES = {"float": ["double", "float16", "int32", "int64"], "int32": ["int64", "uint8", "int8"]}
SHAPE = re.compile(r"(?<=\w)\[([a-z][\w,]*)\]")


def with_other_type(text, random):
    found = [name for name in OTHER_TYPES if f"{name}[" in text]
    return re.sub(rf"\b{found[0]}\b", random.choice(OTHER_TYPES[found[0]]), text) if found else text


def with_other_sizes(text, random):
    """A free size becomes a number, or a number of the inputs another."""
    inputs, arrow, rest = text.partition("=>")
    sizes = re.findall(r"(?<=[\[,])\w+(?=[\],])", inputs)
    if not sizes:
        return text
    return re.sub(rf"(?<=[\[,]){random.choice(sizes)}(?=[\],])", str(random.choice([1, 2, 7])), inputs) + arrow + rest


def with_other_rank(text, random):
    inputs, arrow, rest = text.partition("=>")
    return (
        SHAPE.sub(lambda shape: f"[{shape[1]},{random.choice([1, 3])}]" if "," in shape[1] else shape[0], inputs)
        + arrow
        + rest
    )


def with_other_attribute(model, opset, random):
    node = model.graph.node[-1]
    schema = schemas.find(node.op_type, node.domain, 3 if node.domain else opset)
    kinds = onnx.AttributeProto
    choices = {kinds.INT: [0, 1, -1, 2], kinds.FLOAT: [0.25, 1.5]}
    specs = [
        (name, spec)
        for name, spec in (schema.attributes.items() if schema else ())
        if name not in ("to", "stash_type", "sorted")
    ]
    options = [
        (name, values)
        for name, spec in specs
        if (
            values := choices.get(spec.kind)
            or list(
                attribute_values.choices(
                    SimpleNamespace(op=node.op_type, opset=opset, domain=node.domain, schema=schema), name
                )
            )
        )
    ]
    for name, values in (options[index] for index in random.permutation(len(options))[: random.integers(3)]):
        is_switch = name != "axis" and schema.attributes[name].default in (0, 1) and isinstance(values[0], int)
        kept = [each for each in node.attribute if each.name != name]
        del node.attribute[:]
        node.attribute.extend(
            [*kept, onnx.helper.make_attribute(name, values[random.integers(2 if is_switch else len(values))])]
        )
    for output in model.graph.output if schema else ():
        output.ClearField("type")


def sound_variants(opset, text, random):
    """Those that are valid and run."""
    for _ in range(TRIES):
        changed = text
        for change in (with_other_type, with_other_sizes, with_other_rank):
            changed = change(changed, random) if random.random() < 0.4 else changed
        with contextlib.suppress(Exception):
            model, feeds = built(changed, opset, random, lambda model: with_other_attribute(model, opset, random))
            onnx.checker.check_model(model, full_check=True)
            if fixer.check(model, target="spec", verify="static").sound and in_onnxruntime(model, feeds):
                yield model, feeds


@pytest.mark.parametrize("name", EXAMPLES)
def test_no_variant_of_an_example_is_rewritten_wrongly(name, add_rule):
    lowering, opset, text = EXAMPLES[name]
    random = np.random.default_rng(zlib.crc32(name.encode()))
    wrong, tried = [], 0
    for model, feeds in sound_variants(opset, text, random):
        arguments = variants_of(lowering)
        add_rule(forcing(lowering, arguments[random.integers(len(arguments))]))
        try:
            result = fixer.fix(model, inputs=feeds or None, unsafe=bool(lowering.unsafe))
        except Unsuited:
            continue
        except fixer.NotMendedError as refusal:
            result = refusal.result
        said = [f.message for f in result.findings if f.remains and f.rule in (lowering.name, "mismatch")]
        wrong += [f"{onnx.printer.to_text(model.graph.node[-1])}: {message}" for message in said]
        tried += lowering.name in rules_of(result)
        if tried == VARIANTS:
            break
    assert wrong == []
