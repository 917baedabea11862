"""Sets a model's opsets and its IR version."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import onnx

from ..building import older
from ..errors import UsageError
from ..graph import dtypes, schemas
from ..graph.edit import Edit
from ..graph.view import Model
from ..rewriter.rule import Problem, Repair


def to_opset(model: Model, domain: str, opset: int, why: str) -> Iterator[Problem]:
    """The nodes that the opset cannot say as they are, and those of functions, are left to the legalizer."""
    if opset > schemas.newest_opset(domain):
        raise UsageError(f"there is no opset {opset}: the installed onnx has 1 to {schemas.newest_opset(domain)}")
    model.opset_limits[domain] = opset
    if found := {root.opsets[domain] for root in model.roots if domain in root.opsets} - {opset}:
        message = f"the opset of {domain or 'the default domain'} is {max(found)}, and {why}"
        yield Problem(message, Repair(f"write the model at opset {opset}", partial(_convert, domain, opset)))


def _convert(domain: str, opset: int, edit: Edit) -> None:
    model = edit.model
    nodes = [node for node in model.nodes() if node.domain == domain and node.schema]
    for node in nodes:
        node.read_as = node.opset if schemas.find(node.op, domain, opset) is not node.schema else 0
    for root in model.roots:
        for entry in model.imports_of(root):
            if entry.domain in (domain, domain or "ai.onnx"):
                entry.version = opset
    model.read_imports()
    edit.changes_facts = True
    for node in nodes:
        if node.read_as and not node.scope.root.is_function:
            older.restate_if_possible(edit, node)
            edit.end_part()


def lowest_ir_version(model: Model) -> int:
    scopes = list(model.scopes())
    types = {value.fact.dtype for scope in scopes for value in scope.definitions()}
    needs = [4, onnx.helper.find_min_ir_version_for(model.proto.opset_import, ignore_unknown=True)]
    needs += [dtypes.IR_VERSIONS.get(dtypes.name(dtype), 0) for dtype in types]
    needs += [8] * bool(model.functions) + [10] * any(overload for _, _, overload in model.functions)
    needs += [9] * any(getattr(root.source, "attribute_proto", None) for root in model.roots)
    return max(needs)


def to_ir_version(model: Model, version: int, why: str) -> Iterator[Problem]:
    def stamp(edit: Edit) -> None:
        if model.proto.ir_version < 4 <= version:
            # From version 4 on, a weight that is listed as an input may be overridden.
            model.main.inputs = [port for port in model.main.inputs if port.value.weight is None]
            for value in model.main.weights:
                value.is_input = False
        model.proto.ir_version = version

    if version != model.proto.ir_version:
        yield Problem(f"the IR version is {model.proto.ir_version}, and {why}", Repair(f"set it to {version}", stamp))


def without_imports(model: Model, once_used: set[str]) -> Iterator[Problem]:
    """A runtime may refuse the import of a domain that it lacks, even where no node is left in it."""
    unused = (once_used - {domain for (domain, _, _), count in model.calls.items() if count > 0}) - {""}
    unused &= {domain for root in model.roots for domain in root.opsets} - {key[0] for key in model.functions}

    def drop(edit: Edit) -> None:
        for root in model.roots:
            imports = model.imports_of(root)
            for entry in [entry for entry in imports if entry.domain in unused]:
                imports.remove(entry)
        model.read_imports()

    if unused:
        yield Problem(f"no node is left in {', '.join(sorted(unused))}", Repair("drop the import", drop))
