from dataclasses import dataclass
from importlib.metadata import EntryPoint

import pytest

from fixer.cli.main import main
from fixer.inference.walker import Inference
from fixer.rewriter import registry
from fixer.runtimes import targets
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


@pytest.fixture
def flawed_targets(monkeypatch):
    """The targets of `flawed_target/`, as if they were installed."""
    kinds = {"flawed": "Flawed", "flawed-device": "FlawedDevice", "slow-emulator": "SlowEmulator"}
    for name, kind in (kinds | {"exporting": "Exporting"}).items():
        entry = EntryPoint(name, f"tests.flawed_target:{kind}", targets.ENTRY_POINTS)
        monkeypatch.setitem(targets.entries(), name, entry)
