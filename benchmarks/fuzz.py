"""Damages the rules' fixtures, field by field and byte by byte. Each must end verified or clearly refused.

python -m benchmarks.fuzz [COUNT [FIRST_SEED]]
"""

import faulthandler
import functools
import random
import resource
import sys
import time
import traceback
from collections import Counter

import onnx
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

import fixer
from fixer.options import Options
from fixer.pipeline import driver
from fixer.pipeline.work import Job
from fixer.report import diff, html, machine
from fixer.report.entry import Entry
from fixer.runtimes.installed import Runtimes
from tests.cases import CASES

_NUMBERS = (0, 1, -1, 2, 3, 7, 9, 11, 13, 64, -5, 1 << 20, (1 << 31) - 1, 1 << 40, (1 << 63) - 1, -(1 << 63))
_WORDS = ("", "?", "a b", "\x1b[31m", "__import__('os')", "n+1", "ai.onnx.ml", "é", "axis", "value", "body")
_SECONDS = 300


@functools.cache
def _operators():
    return sorted({schema.name for schema in onnx.defs.get_all_schemas()})


def _fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type is not None:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _fields(inner)


def _other_value(field, words, chance):
    if field.name == "op_type":
        return chance.choice(_operators())
    if field.type == FieldDescriptor.TYPE_STRING:
        return chance.choice(chance.choice([words, words, _WORDS]))
    if field.type == FieldDescriptor.TYPE_BYTES:
        return chance.randbytes(chance.randrange(9))
    if field.type in (FieldDescriptor.TYPE_FLOAT, FieldDescriptor.TYPE_DOUBLE):
        return chance.choice([0.0, -1.0, 0.3, 1e30, float("nan"), float("inf")])
    if field.enum_type is not None:
        return chance.choice(field.enum_type.values).number
    return chance.choice([n for n in _NUMBERS if field.type == FieldDescriptor.TYPE_INT64 or 0 <= n < 1 << 31])


def damage_field(model, chance):
    fields = list(_fields(model))
    words = [word for node in model.graph.node for word in (*node.input, *node.output)] or ["x"]
    message, field = chance.choice(fields)
    value = getattr(message, field.name)
    is_list = hasattr(value, "extend")
    if chance.random() < 0.15 or (field.message_type is not None and not is_list):
        message.ClearField(field.name)
    elif not is_list:
        setattr(message, field.name, _other_value(field, words, chance))
    elif field.message_type is None and chance.random() < 0.6:
        value[chance.randrange(len(value))] = _other_value(field, words, chance)
    elif chance.random() < 0.5:
        value.append(chance.choice(value))
    else:
        del value[chance.randrange(len(value))]


def damage_bytes(data, chance):
    place, length = chance.randrange(len(data)), chance.choice([0, 1, 1, 1, 1, 4])
    return data[:place] + chance.randbytes(chance.choice([length, length, length, 1])) + data[place + length :]


def mutant(seed):
    """The bytes of a damaged model, and the options to mend it with. Every tenth is also run."""
    chance = random.Random(seed)
    model = chance.choice(CASES).build()
    if seed % 4:
        for _ in range(chance.choice([1, 1, 2, 3])):
            damage_field(model, chance)
    data = model.SerializeToString()
    target, verify = chance.choice(["spec", "onnxruntime", "tract"]), "static" if seed % 10 else "run"
    options = Options((target,), unsafe=chance.random() < 0.3, annotate=chance.random() < 0.2, verify=verify)
    return data if seed % 4 else damage_bytes(data, chance), options


def verdict(seed, runtimes):
    """Raises on anything but a verified model or a clear refusal."""
    data, options = mutant(seed)
    try:
        result = driver.run(Job(data, options), runtimes)
    except (fixer.ReadError, fixer.LimitError):
        return "unreadable"
    entries = [Entry("mutant.onnx", result)]
    for report in (str(result), machine.as_json(entries), html.page(entries), str(list(diff.lines(result)))):
        assert "\x1b" not in report
    if result.ok:
        onnx.checker.check_model(result.model, full_check=True)
    return entries[0].verdict


def main(count="10000", first="0"):
    counts, seconds = Counter(), {}
    with Runtimes() as runtimes:
        for seed in range(int(first), int(first) + int(count)):
            faulthandler.dump_traceback_later(_SECONDS, exit=True)
            start = time.perf_counter()
            try:
                counts[verdict(seed, runtimes)] += 1
            except Exception as error:
                place = traceback.extract_tb((error.__cause__ or error).__traceback__)[-1]
                print(f"seed {seed}: {place.filename}:{place.lineno}: {error!r:.200}", flush=True)
                counts["FAILED"] += 1
            seconds[seed] = time.perf_counter() - start
    slowest, peak = max(seconds, key=seconds.get), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(dict(counts), f"slowest: seed {slowest}, {seconds[slowest]:.1f} s; peak memory {peak / 1024:.0f} MiB")
    return counts["FAILED"] > 0


if __name__ == "__main__":
    faulthandler.enable()
    sys.exit(main(*sys.argv[1:]))
