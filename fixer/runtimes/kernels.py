"""What the installed onnxruntime's CPU provider can load, learnt from onnxruntime itself."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import ClassVar

import onnx

from ..graph import attributes, dtypes, schemas
from ..graph.schemas import Schema
from ..graph.view import Node
from .worker import EngineError, Workers, is_installed

Kernel = tuple[tuple[int, int], dict[str, list[str]]]


class Kernels:
    # The answers hold for as long as the process lives.
    _table: ClassVar[dict[tuple[str, str], list[Kernel]]] = {}
    _answers: ClassVar[dict[Hashable, bool]] = {}

    def __init__(self, workers: Workers) -> None:
        self._worker = workers.main

    @classmethod
    def installed(cls, workers: Workers) -> Kernels | None:
        if not is_installed("onnxruntime"):
            return None
        if not cls._table:
            try:
                for domain, op, versions, types in workers.main.ask("kernels"):
                    cls._table.setdefault((domain, op), []).append((versions, types))
            except EngineError:
                return None
        return cls(workers)

    def newest_opset(self, domain: str, at_most: int = 1 << 31) -> int:
        opset = min(schemas.newest_opset(domain), at_most)
        return next((version for version in range(opset, 0, -1) if self._takes_opset(domain, version)), opset)

    def _takes_opset(self, domain: str, opset: int) -> bool:
        if (domain, opset) not in self._answers:
            node = onnx.helper.make_node("Identity", ["0"], ["out"])
            error = self._load_error(node, [dtypes.FLOAT], {"": 13, domain: opset})
            self._answers[domain, opset] = "opset" not in error.lower()
        return self._answers[domain, opset]

    def runs(self, node: Node, types: Sequence[int] | None = None) -> bool:
        """Whether a kernel takes the node, with its own input types or with `types`."""
        schema = node.schema
        if schema is None or schema.op == "Constant":
            return True
        types = tuple(
            [value.fact.dtype if value.fact.kind == "tensor" else 0 for value in node.inputs]
            if types is None
            else types
        )
        key = schema, types
        if key not in self._answers:
            unknown = node.bodies or any(value and not dtype for value, dtype in zip(node.inputs, types))
            self._answers[key] = (
                bool(unknown) or self._is_listed(schema, node.domain, types) or self._loads(node, types)
            )
        return self._answers[key]

    def lists(self, node: Node, schema: Schema) -> bool:
        """Whether a kernel would take the node's first input at another version of its operator."""
        return self._is_listed(schema, node.domain, [value.fact.dtype for value in node.inputs[:1]])

    def _is_listed(self, schema: Schema, domain: str, types: Sequence[int]) -> bool:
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
        assert node.schema is not None
        inputs = [str(index) if dtype else "" for index, dtype in enumerate(types)]
        outputs = [f"out{index}" if value else "" for index, value in enumerate(node.outputs)]
        proto = onnx.helper.make_node(node.op, inputs, outputs, domain=node.domain)
        for name, spec in node.schema.attributes.items():
            if name in node.attrs and (value := node.attr(name)) is not None:
                proto.attribute.append(attributes.encode(name, value, spec.kind))
        imports = {"": node.scope.root.opsets.get("", 13), node.domain: node.opset}
        error = self._load_error(proto, types, imports)
        return "NOT_IMPLEMENTED" not in error and "Type Error" not in error

    def _load_error(
        self, node: onnx.NodeProto, types: Sequence[int], imports: dict[str, int], ir_version: int = 8
    ) -> str:
        inputs = [onnx.helper.make_tensor_value_info(str(i), dtype, None) for i, dtype in enumerate(types) if dtype]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        model = onnx.helper.make_model(
            onnx.helper.make_graph([node], "probe", inputs, outputs),
            ir_version=ir_version,
            opset_imports=[onnx.helper.make_opsetid(*entry) for entry in imports.items()],
        )
        try:
            self._worker.ask("load", "onnxruntime", model.SerializeToString())
        except EngineError as error:
            return str(error)
        return ""

    def newest_ir_version(self) -> int:
        return next((v for v in range(onnx.IR_VERSION, 8, -1) if self._takes_ir_version(v)), 8)

    def _takes_ir_version(self, version: int) -> bool:
        if ("ir", version) not in self._answers:
            node = onnx.helper.make_node("Identity", ["0"], ["out"])
            self._answers["ir", version] = not self._load_error(node, [dtypes.FLOAT], {"": 13}, version)
        return self._answers["ir", version]
