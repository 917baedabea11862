from dataclasses import dataclass

import pytest

from fixer.cli.main import main
from fixer.inference.walker import Inference
from fixer.rewriter import registry
from fixer.runtimes.installed import shared_workers

Inference.lets_handlers_raise = True


@dataclass
class Ended:
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True, scope="session")
def runtimes_stay_alive():
    with shared_workers():
        yield


@pytest.fixture
def fix(capsys, tmp_path, monkeypatch):
    """The command, in this process and in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            code = main(list(map(str, arguments)))
        except SystemExit as stop:
            code = stop.code
        return Ended(code, *capsys.readouterr())

    return run


@pytest.fixture
def add_rule(monkeypatch):
    return lambda rule: monkeypatch.setitem(registry.general_rules(), rule.name, rule())
