from __future__ import annotations

from fixer.plugin import Context, Node, Phase, Problem, Repair, Rule, contracts, convert, schemas


class NewerOpset(Rule):
    """A node uses an operator, an attribute, an input or a type that only a later opset has.

    The opset is raised to the first that has it, and every other node is converted so that it means the same.

        before: y = LayerNormalization(x, scale), at opset 14
        after:  the same node, at opset 17

    Safety: safe. It is refused where another node has no equal in the later opset.
    """

    name = "newer-opset"
    order = Phase.OPSET
    faults = ("operator", "form", "type")
    cures = ("No Op registered for LayerNormalization with domain_version of",)

    def match(self, node: Node, context: Context) -> Problem | None:
        fault = node.fault
        assert fault is not None
        later = [s for s in schemas.history(node.op, node.domain) if s.since > node.opset and not s.deprecated]
        # A node with the wrong type is still written in the old form, and must be converted like the others.
        is_old = fault.kind == "type" or (node.schema is not None and node.schema.deprecated)
        opset = next(
            (s.since for s in later if (_takes_types(node, s) if is_old else _is_written_in(node, s, context))), 0
        )
        if not opset:
            return None
        if obstacle := context.opset_obstacle(opset, node.domain):
            if fault.kind == "type":
                return None
            return Problem(
                f"{fault.message}; opset {opset} would take it, but {obstacle}", advice="export again at one opset"
            )
        if is_old:
            repair = Repair(f"convert it to opset {opset}", lambda edit: convert.lift(edit, node, opset))
        else:
            repair = Repair(f"read it as opset {opset}", lambda edit: edit.require_opset(opset, node.domain, node))
        return Problem(fault.message, repair)


def _is_written_in(node: Node, schema: schemas.Schema, context: Context) -> bool:
    fault = context.fault_at(node, schema.since)
    # A new operator with a fault of its own is mended once it is known.
    return (
        fault is None
        or fault.kind not in ("operator", "form")
        or (node.schema is None and not _fits_later(node, schema, context))
    )


def _fits_later(node: Node, schema: schemas.Schema, context: Context) -> bool:
    faults = (context.fault_at(node, s.since) for s in schemas.history(node.op, node.domain) if s.since > schema.since)
    return any(fault is None or fault.kind not in ("operator", "form") for fault in faults)


def _takes_types(node: Node, schema: schemas.Schema) -> bool:
    assert node.schema is not None and node.fault is not None
    if node.bodies and node.fault.operand is None:
        results = [contracts.type_key(port.value.fact) for body in node.bodies for port in body.outputs]
        old, new = (all(contracts.allows(each.output(0), key) for key in results) for each in (node.schema, schema))
        return new and not old
    roles = [schema.input_index.get(node.schema.input(index).name, index) for index in range(len(node.inputs))]
    keys = {role: contracts.type_key(value.fact) for role, value in zip(roles, node.inputs) if value}
    if contracts.bind_types(schema, tuple(map(keys.get, range(max(roles, default=-1) + 1))), 0)[0]:
        return False
    if node.fault.kind == "type" and node.fault.operand is not None:
        return not contracts.allows(node.schema.input(node.fault.operand), keys.get(roles[node.fault.operand])) or (
            node.schema.input(node.fault.operand).variable != schema.input(roles[node.fault.operand]).variable
        )
    return all(
        contracts.allows(schema.output(i), contracts.type_key(value.fact)) for i, value in enumerate(node.outputs)
    )
