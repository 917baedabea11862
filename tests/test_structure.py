"""How the code is put together: the phases are as the manual lists them, and no verdict follows from our wording."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys

from fixer.pipeline import driver

from .support import ROOT


def test_the_architecture_page_lists_the_phases():
    rows = re.findall(
        r"^\| ([a-z0-9 ]+) \| `(\w+)` \| `(\w+)`: (.*) \|$", (ROOT / "docs/architecture.md").read_text(), re.M
    )
    assert rows == [(p.name, p.needs.name, p.ensures.name, p.ensures.value) for p in driver.PHASES]


RELEASED_VALUES = ("not run", "not tried")


class Reworded(ast.NodeTransformer):
    """Gives each piece of prose other words, and no two pieces the same."""

    def visit_Constant(self, node):
        text = node.value
        if (
            isinstance(text, str)
            and re.search(r"(?<![\w\\])[a-z]{2,} [a-z]+\b", text)
            and not re.search(r"[\\{|]", text)
            and text not in RELEASED_VALUES
        ):
            node.value = f"reworded {node.lineno} {node.col_offset}"
        return node


VERDICTS = """
import json, fixer
from fixer.runtimes.installed import shared_workers
from tests.cases import CASES
from tests.support import parse

MORE = [
    ("(float[n] x) => (float[?] y) { h = Neg(x) u = Unique(h) y = Abs(u) }", {"target": "tract"}),
    ("(double[n] x) => (double[n] y) { y = Atan(x) }", {"target": "tract,onnxruntime"}),
    ("(float[77] x, int64[2] s) => (float[?,?] y) { y = Reshape(x, s) }", {"strict": True}),
    ("(float[n,2,3,3] x) => (float[n,2,3,3] y) { y = LRN<size = 2>(x) }", {"select": []}),
    ("(float[n] x) => (float[n] y) { y = Erf(x) }", {"without": "Erf"}),
]
found = []
with shared_workers():
    models = [(case.build(), case.arguments) for case in CASES[::9] if not case.external]
    for model, options in models + [(parse(text), options) for text, options in MORE]:
        try:
            result = fixer.fix(model, **options)
        except fixer.NotMendedError as error:
            result = error.result
        checked, findings = result.verification, [(f.rule, f.status, f.node) for f in result.findings]
        verdict = findings, result.ok, checked.assurance, len(checked.unchecked), [t.outcome for t in checked.targets]
        found.append([verdict, str(result)])
print(json.dumps(found))
"""


def test_no_verdict_changes_when_every_message_does(tmp_path):
    shutil.copytree(ROOT / "fixer", tmp_path / "fixer", ignore=shutil.ignore_patterns("__pycache__"))
    # Those files list the words that attributes may hold, and the names of operands.
    for path in (
        path for path in (tmp_path / "fixer").rglob("*.py") if path.name not in ("attribute_values.py", "contracts.py")
    ):
        path.write_text(ast.unparse(Reworded().visit(ast.parse(path.read_text("utf-8")))), "utf-8")
    arguments, env = [sys.executable, "-c", VERDICTS], os.environ | {"PYTHONPATH": str(ROOT)}
    runs = [subprocess.Popen(arguments, cwd=folder, env=env, stdout=subprocess.PIPE) for folder in (ROOT, tmp_path)]
    usual, reworded = (json.loads(run.communicate()[0]) for run in runs)
    assert [verdict for verdict, _ in reworded] == [verdict for verdict, _ in usual]
    assert all("reworded" in text for _, text in reworded)
