"""What the installed onnxruntime's CPU provider can load, learnt from onnxruntime itself."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from fixer.plugin import Node, RunError, Runtime, dtypes, node_proto, schemas

from .saturation import saturates_here

Kernel = tuple[tuple[int, int], dict[str, list[str]]]


def lacks_kernel(node: Node) -> str:
    types = ", ".join(dict.fromkeys(dtypes.name(value.fact.dtype) for value in node.inputs if value))
    return f"onnxruntime has no kernel for {node.op} on {types} at opset {node.opset}"


class Kernels:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._answers = runtime.answers

    @property
    def _table(self) -> dict[tuple[str, str], list[Kernel]]:
        if "kernels" not in self._answers:
            table = self._answers["kernels"] = dict[tuple[str, str], list[Kernel]]()
            try:
                for domain, op, versions, types in self._runtime.call("kernels"):
                    table.setdefault((domain, op), []).append((versions, types))
            except RunError:
                pass
        return self._answers["kernels"]  # type: ignore[no-any-return]

    def newest_opset(self, domain: str, at_most: int = 1 << 31) -> int:
        return self._runtime.newest_opset(domain, at_most)

    def newest_ir_version(self) -> int:
        return self._runtime.newest_ir_version()

    @property
    def saturate(self) -> bool:
        return saturates_here(self._runtime)

    def runs(self, node: Node, types: Sequence[int] | None = None) -> bool:
        """Whether a kernel takes the node, with its own input types or with `types`."""
        schema = node.schema
        if schema is None or schema.op == "Constant":
            return True
        if types is None:
            types = [value.fact.dtype if value.fact.kind == "tensor" else 0 for value in node.inputs]
        key = schema, tuple(types)
        if key not in self._answers:
            unknown = node.bodies or any(value and not dtype for value, dtype in zip(node.inputs, types))
            self._answers[key] = (
                bool(unknown) or self._is_listed(schema, node.domain, types) or self._loads(node, types)
            )
        return bool(self._answers[key])

    def lists(self, node: Node, schema: schemas.Schema) -> bool:
        """Whether a kernel would take the node's inputs at another version of its operator."""
        kept = [
            v for i, v in enumerate(node.inputs) if node.schema and node.schema.input(i).name == schema.input(i).name
        ]
        inputs = node.inputs if len(kept) == len(node.inputs) else node.inputs[:1]
        return self._is_listed(schema, node.domain, [value.fact.dtype for value in inputs])

    def _is_listed(self, schema: schemas.Schema, domain: str, types: Sequence[int]) -> bool:
        # onnxruntime puts Casts around a node that lacks only a float16 kernel.
        variants = [types, [dtypes.FLOAT if dtype == dtypes.FLOAT16 else dtype for dtype in types]]
        return any(
            first <= schema.since <= last
            and all(
                f"tensor({dtypes.name(dtype)})" in allowed[variable]
                for index, dtype in enumerate(variant)
                if dtype and (variable := schema.raw.inputs[min(index, len(schema.inputs) - 1)].type_str) in allowed
            )
            for (first, last), allowed in self._table.get((domain, schema.op), ())
            for variant in variants
        )

    def _loads(self, node: Node, types: Sequence[int]) -> bool:
        """An operator that is not listed may still load, as a function of others."""
        proto = node_proto(node, [str(index) if dtype else "" for index, dtype in enumerate(types)])
        inputs = [onnx.helper.make_tensor_value_info(str(i), dtype, None) for i, dtype in enumerate(types) if dtype]
        outputs = [onnx.ValueInfoProto(name=name) for name in proto.output if name]
        imports = {"": node.scope.root.opsets.get("", 13), node.domain: node.opset}
        model = onnx.helper.make_model(
            onnx.helper.make_graph([proto], "probe", inputs, outputs),
            ir_version=8,
            opset_imports=[onnx.helper.make_opsetid(*entry) for entry in imports.items()],
        )
        error = str(self._runtime.run(model).load_error)
        return "NOT_IMPLEMENTED" not in error and "Type Error" not in error
