"""The files that run in a target's child process."""

import ast
from pathlib import Path


def runner_files(runner: Path) -> list[Path]:
    """The runner, and the modules beside it that it imports, directly or not. None of them is executed here."""
    files = [runner]
    for file in files:
        for statement in ast.walk(ast.parse(file.read_bytes())):
            names = [alias.name for alias in statement.names] if isinstance(statement, ast.Import) else []
            names += [statement.module] if isinstance(statement, ast.ImportFrom) and statement.module else []
            beside = (runner.with_name(f"{name}.py") for name in names)
            files += [helper for helper in beside if helper not in files and helper.is_file()]
    return files
