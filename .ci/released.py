"""Runs the tests of the library, the command and plug-ins that each release came with, against today's code.

python .ci/released.py
"""

import io
import re
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

HERE = Path(__file__).parent
SHARED_WORKERS = """
from fixer.runtimes.installed import shared_workers

@pytest.fixture(autouse=True, scope="session")
def runtimes_stay_alive():
    with shared_workers():
        yield
"""


def passes(commit, release, folder):
    parts = ["tests", "examples", "fixtures", "benchmarks", "docs", "README.md", "fixer/report/schema.json"]
    archive = subprocess.run(["git", "archive", commit, *parts], cwd=HERE.parent, check=True, stdout=subprocess.PIPE)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    # Under its own name, the folder of the release's schema would hide today's package.
    (folder / "fixer").rename(folder / "released")
    for path in (*folder.rglob("*.py"), *folder.rglob("*.md")):
        text = re.sub(r'fixer(?=/report/schema|" / "report")', "released", path.read_text("utf-8"))
        for old, new in release["internals"].items() if path.suffix == ".py" else ():
            text = re.sub(old, new, text)
        path.write_text(text + SHARED_WORKERS * (path.name == "conftest.py"), "utf-8")
    tests = [f"tests/test_{name}.py" for name in release["tests"]]
    left_out = [f"--deselect=tests/{name}" for name in release["left-out"]]
    command = [sys.executable, "-m", "pytest", "-q", "-n", "2", "--rootdir=.", *tests, *left_out]
    return subprocess.run(command, cwd=folder).returncode == 0


def main():
    outcomes = []
    for commit, release in tomllib.loads((HERE / "released.toml").read_text("utf-8")).items():
        with tempfile.TemporaryDirectory() as folder:
            outcomes.append(passes(commit, release, Path(folder)))
    return not all(outcomes)


if __name__ == "__main__":
    sys.exit(main())
