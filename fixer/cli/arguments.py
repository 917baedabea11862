"""The command's flags."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial

from ..runtimes import targets
from ..version import VERSION

_Add = Callable[..., object]

_USAGE = """fix IN OUT [options]
       fix --check PATH... [options]
       fix --info MODEL [--format json]
       fix --list-rules | --explain RULE"""
_DESCRIPTION = """Repair an ONNX model that is invalid, or that a runtime cannot load or computes wrongly.
The result is verified before it is written to OUT, which may be IN.
A model that needs no repair is copied byte for byte."""
_EPILOG = """examples:
  fix --info model.onnx                            show inputs, outputs, opsets, operators and weights
  fix model.onnx fixed.onnx                        pass the ONNX checker and run in the default target
  fix model.onnx fixed.onnx --target NAME          replace the operators that this runtime does not support
  fix model.onnx fixed.onnx --opset 13             upgrade or downgrade the opset
  fix model.onnx fixed.onnx --pin batch=1          make a dynamic dimension static
  fix model.onnx fixed.onnx --shape x=n,3,224,224  make the batch dimension dynamic
  fix model.onnx fixed.onnx --without int64        convert int64 to int32
  fix model.onnx fixed.onnx --precision float16    convert to float16 (fp16), with mixed precision where needed
  fix int8.onnx fixed.onnx --against float.onnx --inputs samples --metric top1=0.99
                                                   restore the accuracy of a quantized model
  fix --check models/ --target A,B --report r.html test which models run in which runtimes

exit codes:
  0    the model was verified and written; with --check, no model needs a repair
  1    the model cannot be repaired or failed verification; with --check, also if it needs a repair
  2    a wrong flag or setting, a target that is not installed, a file that cannot be read or written,
       or an internal error
  130  interrupted
Only exit code 0 writes a model. Flags that take names or files may be repeated.
Defaults come from [tool.onnx-fixer] in pyproject.toml, or from --config.
A table [models."GLOB"] in there holds the settings of the models that match."""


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
    add = top.add_argument
    add("paths", nargs="*", metavar="PATH", help="IN and OUT; with --check, any files and folders")
    add("--check", action="store_true", help="report what fix would do, and write no model; runs it in each --target")
    add(
        "--info",
        action="store_true",
        help="show a model's inputs, outputs, opsets, operators and weights; runs nothing",
    )
    add("--config", metavar="FILE", help="read the settings from this TOML file, and not from pyproject.toml")
    add("--version", action="version", version=f"onnx-fixer {VERSION}")
    _add_targets(top.add_argument_group("runtimes, opsets and unsupported operators").add_argument)
    _add_interface(top.add_argument_group("inputs and outputs").add_argument)
    _add_rules(top.add_argument_group("repair rules").add_argument)
    _add_verification(top.add_argument_group("verification and accuracy").add_argument)
    _add_reports(top.add_argument_group("reports").add_argument)
    return top


def _add_pairs(add: _Add, flag: str, form: str, text: str) -> None:
    add(flag, action="append", type=_pair(form), metavar=form, help=text)


def _add_targets(add: _Add) -> None:
    default = targets.baseline().name
    others = ", ".join(name for name in targets.names() if name != default)
    add("--target", action="append", help=f"the runtime that must run the model: {default} (the default), {others}")
    _add_pairs(add, "--runtime-python", "TARGET=PATH", "use the version of that runtime which this Python has")
    _add_pairs(add, "--target-option", "TARGET.KEY=VALUE", "an option of a target, such as the NPU's chip")
    add("--opset", type=int, metavar="N", help="upgrade or downgrade the model to this opset, 11 or later")
    add(
        "--without",
        action="append",
        metavar="NAMES",
        help="replace unsupported operators, domains or data types, as in Einsum,com.microsoft,int64",
    )
    add("--only-operators", action="append", metavar="NAMES", help="the supported operators; all others are replaced")
    add(
        "--precision",
        metavar="TYPE",
        help="convert to float16 or bfloat16, but for the parts that need float32; "
        "mixed is float16 even if over a tenth of the products need that",
    )
    add("--max-rank", type=int, metavar="N", help="rewrite so that no tensor has a rank above N")


def _add_interface(add: _Add) -> None:
    _add_pairs(
        add,
        "--shape",
        "NAME=D1,D2,...",
        "change an input's shape, as in x=batch,3,224,224: a number makes a dimension static, and a name dynamic",
    )
    add("--pin", action="append", type=_size, metavar="NAME=SIZE", help="make a dynamic dimension static in all inputs")
    _add_pairs(
        add, "--set", "NAME=VALUE", "replace an input by a constant, and remove the If branches that it rules out"
    )
    add("--outputs", action="append", metavar="NAMES", help="extract the subgraph that computes these tensors")
    _add_pairs(add, "--rename", "OLD=NEW", "rename an input, an output or a dimension")
    add("--pixels", action="append", metavar="NAME", help="make this image input take uint8 pixels as [N, H, W, C]")
    add("--mean", metavar="M1,M2,M3", help="with --pixels: subtract this, on the scale of 0 to 255 (the default is 0)")
    add("--std", metavar="S1,S2,S3", help="with --pixels: then divide by this (the default is 255)")
    add("--bgr", action=argparse.BooleanOptionalAction, help="with --pixels: first swap the red and the blue channel")
    add("--rest", metavar="FILE", help="split the model: OUT runs on the target, and FILE holds the unsupported tail")
    add("--export", metavar="FILE", help="also write the runtime's own file, such as model.tflite, and verify it")


def _add_rules(add: _Add) -> None:
    switch = argparse.BooleanOptionalAction
    add("--unsafe", action=switch, help="also apply repairs that lose precision or change what the model computes")
    add("--annotate", action=switch, help="run shape inference, and write the missing value_info")
    add("--select", action="append", metavar="RULES", help="use only these rules, separated by commas")
    add("--extend-select", action="append", metavar="RULES", help="also use these rules, which are off by default")
    add("--ignore", action="append", metavar="RULES", help="turn these rules off")
    add("--list-rules", action="store_true", help="list all rules")
    add("--explain", metavar="RULE", help="show what a rule finds, with an example of its repair")


def _add_verification(add: _Add) -> None:
    add(
        "--verify",
        metavar="MODE",
        help="run: run the model and compare its outputs (the default); static: only the ONNX checker and shape "
        "inference; load: for --check, also load it (the default there without a --target)",
    )
    add(
        "--strict",
        action=argparse.BooleanOptionalAction,
        help="fail if anything stays unverified, such as a model that was only compiled",
    )
    add("--time-limit", type=float, metavar="SECONDS", help="a timeout: report how far it got, and exit with 1")
    add(
        "--inputs",
        action="append",
        metavar="FILE",
        help="real test inputs: an .npz file, with --pixels a PNG or JPEG file, or a folder of them",
    )
    add("--expect", action="append", metavar="FILE.npz", help="the expected outputs for --inputs")
    add(
        "--against",
        metavar="MODEL",
        help="compare with a reference, such as the float32 model, and find the first node that diverges",
    )
    add(
        "--metric",
        action="append",
        metavar="NAME=BOUND",
        help="the accuracy to keep: top1, cosine or relative, as in cosine=0.99; with --against, layers get more "
        "precision until it is met",
    )
    add(
        "--prefer",
        metavar="GOAL",
        help="of the mixed-precision models that meet --metric, keep the best in speed or size",
    )
    _add_pairs(add, "--range", "NAME=LOW:HIGH", "the range of an input's values, as in image=0:255")
    _add_pairs(add, "--mask", "NAME=VALUE", "ignore padding when comparing outputs, as in attention_mask=0")
    add("--tolerance", type=float, metavar="X", help="the relative error that each element of an output may have")
    add(
        "--dim",
        action="append",
        type=partial(_size, may_be_sum=True),
        metavar="NAME=SIZE",
        help="test at this size, or at a sum as in total=past+seq; the dimension stays dynamic",
    )


def _add_reports(add: _Add) -> None:
    add("--format", help="text (the default), json, github or sarif")
    add("--diff", action="store_true", help="print the changed nodes and value_info; without OUT, implies --check")
    add(
        "--report",
        metavar="FILE.html",
        help="write an HTML page with a picture of each repair; with --check, also a table of models and targets",
    )
    add("--reproducer", metavar="FOLDER", help="for a bug report: write a minimal model on which the target fails")
    add("-v", "--verbose", action="store_true", help="list every finding, and the settings tables that match")
    add("-q", "--quiet", action="store_true", help="list no findings")
