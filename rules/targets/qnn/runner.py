"""Calls onnxruntime's provider for Qualcomm's NPU, which is emulated on any other machine."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from importlib import metadata
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
import onnxruntime_qnn as provider

_CPU = "CPUExecutionProvider"
onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(4)
onnxruntime.register_execution_provider_library("device", provider.get_library_path())
# The list has no order, and a machine may have several devices of the provider.
_devices = sorted(
    (device for device in onnxruntime.get_ep_devices() if device.ep_name != _CPU),
    key=lambda device: device.device.type != onnxruntime.OrtHardwareDeviceType.NPU,
)


def version() -> str:
    return metadata.version("onnxruntime-qnn")


def is_emulated() -> bool:
    return bool(_devices[0].device.type != onnxruntime.OrtHardwareDeviceType.NPU)


def load(path: str, request: dict[str, Any]) -> Callable[[dict[str, Any]], list[Any]]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    # With a chip named it computes in float16, as the chip does.
    settings = {"backend_path": provider.get_qnn_htp_path(), "soc_model": request["options"]["soc"]}
    options.add_provider_for_devices(_devices[:1], settings | {"offload_graph_io_quantization": "0"})
    session = onnxruntime.InferenceSession(path, options, enable_fallback=False)
    on_the_cpu = (part for part in session.get_provider_graph_assignment_info() if part.ep_name == _CPU)
    if left := [(node.op_type, node.name) for part in on_the_cpu for node in part.get_nodes()]:
        raise RuntimeError(f"fallback {json.dumps(left)}")
    return lambda feeds: list(session.run(None, feeds))
