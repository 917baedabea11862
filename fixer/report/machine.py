"""The formats that programs read: JSON, SARIF and GitHub's annotations."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..results import Finding
from ..rewriter import registry
from ..text import printable
from ..version import VERSION
from .diff import changed_lines
from .entry import Entry, sentence

JSON_VERSION = 1


def as_json(entries: Sequence[Entry]) -> str:
    return json.dumps({"version": JSON_VERSION, "fixer": VERSION, "files": list(map(_file, entries))}, indent=1)


def _file(entry: Entry) -> dict[str, Any]:
    result = entry.result
    findings = result.findings if result else ()
    hashes = result._hashes() if result else (None, None)
    destination = result and result.destination
    return {
        "input": {"path": entry.source, "sha256": hashes[0]},
        "output": {"path": str(destination), "sha256": hashes[1]} if destination else None,
        "exported": list(map(str, result.exported)) if result else [],
        "verdict": entry.verdict,
        "error": entry.error or None,
        "findings": [_finding(entry, finding) for finding in findings],
        "repairs": [
            {"finding": index, "rule": finding.rule, **dict(zip(("before", "after"), changed_lines(finding)))}
            for index, finding in enumerate(findings)
            if finding.status == "repaired"
        ],
        "conditions": list(result.conditions) if result else [],
        "interface_changes": list(result.interface_changes) if result else [],
        "cost": result and result.cost and dataclasses.asdict(result.cost),
        "parts": [dataclasses.asdict(part) for part in result.parts] if result else [],
        "precision": result and result.precision and dataclasses.asdict(result.precision),
        "target_checks": [dataclasses.asdict(check) for check in result.target_checks] if result else [],
        "verification": result and dataclasses.asdict(result.verification) | {"passed": result.verification.passed},
    }


def _finding(entry: Entry, finding: Finding) -> dict[str, str]:
    fields = ("rule", "node", "operator", "scope", "message", "action", "caution")
    return {"status": entry.status_of(finding)} | {name: getattr(finding, name) for name in fields}


def _items(entry: Entry) -> Iterator[tuple[str, str, str, Finding | None]]:
    """Level, rule and message of all that a reviewer should see."""
    if entry.result is None:
        yield "error", "unreadable", entry.error, None
        return
    for finding in entry.result.findings:
        level = "note" if entry.status_of(finding) in ("note", "repaired") else "error"
        yield level, finding.rule, sentence(finding), finding
    for failure in entry.result.verification.failures:
        yield "error", "verification", failure, None


def as_github(entries: Sequence[Entry]) -> str:
    def escaped(text: str, also: str = "") -> str:
        # The runner also takes the older "##[command]" anywhere in a line.
        text = printable(text).replace("##[", "# #[")
        return "".join(f"%{ord(letter):02X}" if letter in f"%{also}" else letter for letter in text)

    return "\n".join(
        f"::{'notice' if level == 'note' else level} file={escaped(entry.source, ':,')},"
        f"title={escaped(f'onnx-fixer ({rule})', ':,')}::{escaped(message)}"
        for entry in entries
        for level, rule, message, _ in _items(entry)
    )


def _literal(text: str) -> str:
    """In any of SARIF's message strings, brackets would make a link, and braces a placeholder."""
    return text.replace("](", "] (").replace("{", "{{").replace("}", "}}")


def as_sarif(entries: Sequence[Entry]) -> str:
    results = []
    for entry in entries:
        path = Path(entry.source)
        uri = path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="surrogateescape")
        for level, rule, message, finding in _items(entry):
            location: dict[str, Any] = {
                "physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": 1}}
            }
            if finding and finding.node:
                location["logicalLocations"] = [{"name": finding.node}]
            text = _literal(printable(message))
            results.append({"ruleId": rule, "level": level, "message": {"text": text}, "locations": [location]})
    known = registry.all_rules()
    rules = [
        {"id": name}
        | (
            {"shortDescription": {"text": _literal(known[name].summary)}, "help": {"text": _literal(known[name].page)}}
            if name in known
            else {}
        )
        for name in sorted({str(result["ruleId"]) for result in results})
    ]
    run = {"tool": {"driver": {"name": "onnx-fixer", "version": VERSION, "rules": rules}}, "results": results}
    return json.dumps(
        {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}, indent=1
    )


WRITERS = {"json": as_json, "github": as_github, "sarif": as_sarif}
