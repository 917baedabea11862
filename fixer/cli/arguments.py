"""The command's flags."""

from __future__ import annotations

import argparse

from .. import __version__

_USAGE = """fix IN OUT [options]
       fix --check PATH... [options]
       fix --list-rules | --explain RULE"""
_DESCRIPTION = """Mend an ONNX model that bends the spec, verify the result, and write it to OUT.
A sound model comes out byte for byte. OUT may be IN."""
_EPILOG = """examples:
  fix model.onnx fixed.onnx                  mend for the ONNX checker and onnxruntime
  fix model.onnx fixed.onnx --target tract   mend for tract too
  fix --check models/                        a gate for CI: writes nothing

exit codes:
  0  written and verified; with --check, all is sound
  1  a fault remains or verification failed; with --check, also where a repair is due
  2  bad usage, or a file that cannot be read or written
With 1 and 2 no model is written. Defaults come from [tool.onnx-fixer] in pyproject.toml."""


def _dimension(text: str) -> tuple[str, int]:
    name, _, size = (part.strip() for part in text.rpartition("="))
    if not name or not (size.isascii() and size.isdigit()):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=SIZE, such as batch=4")
    return name, int(size)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        "fix", _USAGE, _DESCRIPTION, _EPILOG, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    switch = argparse.BooleanOptionalAction
    top.add_argument("paths", nargs="*", metavar="PATH", help="IN and OUT, or with --check any files and folders")
    top.add_argument(
        "--check", action="store_true", help="only report; search folders for *.onnx; do not run the models"
    )
    top.add_argument("--version", action="version", version=f"onnx-fixer {__version__}")

    add = top.add_argument_group("what to mend").add_argument
    add("--target", action="append", help="spec, onnxruntime (the default) or tract; may be repeated")
    add("--unsafe", action=switch, help="also apply repairs that lose precision or override the graph")
    add("--annotate", action=switch, help="also write the type and shape of every value that has none")
    add("--select", action="append", metavar="RULES", help="use only these rules, separated by commas")
    add("--extend-select", action="append", metavar="RULES", help="use these rules too")
    add("--ignore", action="append", metavar="RULES", help="do not use these rules")
    add("--list-rules", action="store_true", help="list all rules")
    add("--explain", metavar="RULE", help="print a rule's manual page")

    add = top.add_argument_group("verification").add_argument
    add("--verify", metavar="MODE", help="static: the ONNX check and inference; run (the default): also run the model")
    add("--inputs", metavar="FILE.npz", help="real inputs to run on, by name")
    add("--expect", metavar="FILE.npz", help="the outputs that those inputs should give")
    add(
        "--dim",
        action="append",
        type=_dimension,
        metavar="NAME=SIZE",
        help="the size of a dynamic dimension in the runs",
    )

    add = top.add_argument_group("output").add_argument
    add("--format", help="text (the default), json, github or sarif")
    add("--diff", action="store_true", help="print the changed nodes and annotations; without OUT, implies --check")
    add("--report", metavar="FILE.html", help="write a page with a picture of each repair")
    add("-v", "--verbose", action="store_true", help="list every finding")
    add("-q", "--quiet", action="store_true", help="list no findings")
    return top
