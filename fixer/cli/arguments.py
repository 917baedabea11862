"""The command's flags."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial

from ..runtimes import targets
from ..version import VERSION

_USAGE = """fix IN OUT [options]
       fix --check PATH... [options]
       fix --list-rules | --explain RULE"""
_DESCRIPTION = """Mend an ONNX model that breaks the spec, verify the result, and write it to OUT.
A sound model comes out byte for byte. OUT may be IN."""
_EPILOG = """examples:
  fix model.onnx fixed.onnx                  mend for the ONNX checker and the default target
  fix model.onnx fixed.onnx --target NAME    mend for that runtime
  fix model.onnx fixed.onnx --opset 13       write it at opset 13
  fix model.onnx fixed.onnx --pin batch=1    fix a dynamic size
  fix --check models/                        a gate for CI: writes nothing

exit codes:
  0  written and verified; with --check, all is sound
  1  a fault remains or verification failed; with --check, also where a repair is due
  2  bad usage, a named target that is not installed, a file that cannot be read or written,
     or a failure of our own
With 1 and 2 no model is written. Flags that take names or files may be repeated.
Defaults come from [tool.onnx-fixer] in pyproject.toml."""


def _pair(form: str) -> Callable[[str], tuple[str, str]]:
    def split(text: str) -> tuple[str, str]:
        name, sign, value = (part.strip() for part in (text.partition if "PATH" in form else text.rpartition)("="))
        if not name or not sign:
            raise argparse.ArgumentTypeError(f"{text!r} is not {form}")
        return name, value

    return split


def _size(text: str, *, may_be_sum: bool = False) -> tuple[str, int | str]:
    form = "NAME=SIZE, such as batch=4"
    name, size = _pair(form)(text)
    if size.isascii() and size.isdigit():
        return name, int(size)
    if not may_be_sum or not any(letter.isalpha() for letter in size):
        raise argparse.ArgumentTypeError(f"{text!r} is not {form}")
    return name, size


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        "fix", _USAGE, _DESCRIPTION, _EPILOG, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    switch = argparse.BooleanOptionalAction
    top.add_argument("paths", nargs="*", metavar="PATH", help="IN and OUT, or with --check any files and folders")
    top.add_argument(
        "--check", action="store_true", help="only report, and load in the targets; search folders for *.onnx"
    )
    top.add_argument("--info", action="store_true")
    top.add_argument("--config", metavar="FILE", help="read the settings from this TOML file")
    top.add_argument("--version", action="version", version=f"onnx-fixer {VERSION}")

    add = top.add_argument_group("what the model must fit").add_argument
    default = targets.baseline().name
    others = ", ".join(name for name in targets.names() if name != default)
    add("--target", action="append", help=f"{default} (the default), {others}")
    add(
        "--runtime-python",
        action="append",
        type=_pair("TARGET=PATH"),
        metavar="TARGET=PATH",
        help="the Python that holds that runtime",
    )
    add(
        "--target-option",
        action="append",
        type=_pair("TARGET.KEY=VALUE"),
        metavar="TARGET.KEY=VALUE",
        help="such as the chip",
    )
    add("--opset", type=int, metavar="N", help="write the model at this opset, from 11 on")
    add("--without", action="append", metavar="NAMES", help="replace these operators, domains or types")
    add("--only-operators", action="append", metavar="NAMES", help="replace all other operators")
    add("--max-rank", type=int, metavar="N", help="rewrite so that no tensor has a rank above N")
    add = top.add_argument_group("inputs and outputs").add_argument
    add(
        "--shape",
        action="append",
        type=_pair("NAME=D1,D2,..."),
        metavar="NAME=DIMS",
        help="an input's shape, as x=batch,3,224,224",
    )
    add("--pin", action="append", type=_size, metavar="NAME=SIZE", help="fix a named dimension on all inputs")

    add("--set", action="append", type=_pair("NAME=VALUE"), metavar="NAME=VALUE", help="bind an input to a constant")
    add("--outputs", action="append", metavar="NAMES", help="keep only these values, and what computes them")
    add("--rest", metavar="FILE", help="split the model: OUT runs on the target, and FILE holds the unsupported tail")
    add = top.add_argument_group("rules").add_argument
    add("--unsafe", action=switch, help="also apply repairs that lose precision or override the graph")
    add("--annotate", action=switch, help="also write the type and shape of every value that has none")
    add("--select", action="append", metavar="RULES", help="use only these rules, separated by commas")
    add("--extend-select", action="append", metavar="RULES", help="use these rules too")
    add("--ignore", action="append", metavar="RULES", help="do not use these rules")
    add("--list-rules", action="store_true", help="list all rules")
    add("--explain", metavar="RULE", help="print a rule's manual page")

    add = top.add_argument_group("verification").add_argument
    add("--verify", metavar="MODE", help="static: the ONNX check and inference; run (the default): also run the model")
    add("--strict", action=switch, help="also fail where nothing ran, a target only builds, or a rewrite is unchecked")
    add("--time-limit", type=float, metavar="SECONDS", help="then stop, report what is known, and exit with 1")
    add("--inputs", action="append", metavar="FILE.npz", help="real inputs to run on, or a folder of such files")
    add("--expect", action="append", metavar="FILE.npz", help="the outputs that those inputs should give")
    add("--against", metavar="MODEL", help="compare with this model, and name the node that adds an error")
    add("--metric", action="append", metavar="NAME=BOUND", help="what must hold: top1, cosine or relative")
    add("--prefer", metavar="GOAL", help="of the precision mixes that meet --metric, keep the best in speed or size")
    add(
        "--range",
        action="append",
        type=_pair("NAME=LOW:HIGH"),
        metavar="NAME=LOW:HIGH",
        help="what an input holds, as image=0:255",
    )
    add(
        "--mask",
        action="append",
        type=_pair("NAME=VALUE"),
        metavar="NAME=VALUE",
        help="do not compare where that input holds this, as attention_mask=0",
    )
    add("--tolerance", type=float, metavar="X", help="the error that each element may have, as a share")
    add(
        "--dim",
        action="append",
        type=partial(_size, may_be_sum=True),
        metavar="NAME=SIZE",
        help="the size of a dynamic dimension in the runs, or a sum as in total=past+seq",
    )

    add = top.add_argument_group("output").add_argument
    add("--format", help="text (the default), json, github or sarif")
    add("--diff", action="store_true", help="print the changed nodes and annotations; without OUT, implies --check")
    add("--report", metavar="FILE.html", help="write a page with a picture of each repair")
    add("--reproducer", metavar="FOLDER", help="write the smallest model on which a target fails")
    add("-v", "--verbose", action="store_true", help="list every finding")
    add("-q", "--quiet", action="store_true", help="list no findings")
    return top
