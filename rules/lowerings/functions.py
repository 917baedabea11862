"""Operators that are defined by other nodes."""

from __future__ import annotations

import onnx

from fixer.plugin import Builder, Node, Phase, Value, dtypes, known, lowering, node_proto, require, to_type


@lowering()
def local_function(op: Builder, node: Node) -> list[Value]:
    """A call of one of the model's own functions is replaced by the function's nodes.

    example: (float[n,4] x) => (y) { y = local.twice(x) } <domain: "local", opset_import: ["": 18]> twice (a) => (b)
        { b = Add(a, a) }
    """
    function = node.function
    require(function)
    assert function is not None
    return op.inline(function, [node.input(index) for index in range(len(node.inputs))], function.bindings)


@lowering(order=Phase.OPSET)
def schema_function(op: Builder, node: Node) -> list[Value]:
    """An operator is replaced by the function body in its ONNX schema.

    This covers Attention, RotaryEmbedding, most activations, the windows, the losses and every later operator
    that ONNX defines in this way.

    example: (float[n,4] x) => (y) { y = Elu<alpha = 0.5>(x) }
    """
    require(node.schema and not node.fault and not node.bodies)
    assert node.schema is not None
    raw = node.schema.raw
    versions = raw.function_opset_versions or raw.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    require(versions)
    version = max((each for each in versions if each <= node.opset), default=min(versions))
    if raw.has_function:  # type: ignore[attr-defined]
        body = raw.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        types = [to_type(value.fact, lambda _: None).SerializeToString() for value in node.inputs]
        proto = node_proto(node, [value.name for value in node.inputs]).SerializeToString()
        body = raw.get_context_dependent_function_with_opset_version(version, proto, types)  # type: ignore[attr-defined]
    function = onnx.FunctionProto.FromString(body)
    if node.inputs and node.inputs[0].fact.dtype in dtypes.INTEGERS:
        # Such a body takes a root or a logarithm in float32, which has too few digits, or cuts off a fraction.
        require(not node.op.startswith("Reduce") or all(inner.op_type != "Cast" for inner in function.node))
        require(not any(isinstance(number := node.attr(name), float) and number % 1 for name in node.attrs))
    return op.function(known(function if function.node else None, "what its function body depends on"), node)
