"""The program that runs engines in a process of its own. It imports nothing of fixer, so that it starts quickly."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

Feeds = dict[str, Any]
Runner = Callable[[Feeds], list[Any]]


def _onnxruntime(model: str | bytes, *, optimize: bool = False) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Packing copies every weight, and pays only over many runs.
    options.add_session_config_entry("session.disable_prepacking", "1")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=0)
    return lambda feeds: list(session.run(None, feeds))


def _tract(path: str) -> Runner:
    import tract

    loader = tract.onnx()
    before_0_23 = hasattr(loader, "model_for_path")
    model = loader.model_for_path(path) if before_0_23 else loader.load(path)
    names = [model.input_name(index) for index in range(model.input_count())]
    runnable = (model.into_optimized() if before_0_23 else model.into_model()).into_runnable()
    return lambda feeds: [value.to_numpy().copy() for value in runnable.run([feeds[name] for name in names])]


def _reference(path: str) -> Runner:
    import onnx.reference

    evaluator = onnx.reference.ReferenceEvaluator(onnx.load(path, format="protobuf"))
    return lambda feeds: list(evaluator.run(None, feeds))


_ENGINES: dict[str, Callable[[Any], Runner]] = {
    "onnxruntime": _onnxruntime,
    "onnxruntime optimized": lambda model: _onnxruntime(model, optimize=True),
    "tract": _tract,
    "onnx.reference": _reference,
}


class Service:
    runner: Runner | None = None

    def load(self, engine: str, model: str | bytes) -> None:
        self.runner = None
        self.runner = _ENGINES[engine](model)

    def run(self, feeds: Feeds) -> list[Any]:
        assert self.runner is not None
        return self.runner(feeds)

    def kernels(self) -> list[tuple[str, str, tuple[int, int], dict[str, list[str]]]]:
        from onnxruntime.capi import _pybind_state

        found = _pybind_state.get_all_opkernel_def()
        return [
            (k.domain, k.op_name, k.version_range, k.type_constraints)
            for k in found
            if k.provider == "CPUExecutionProvider"
        ]

    def limit_memory(self, size: int) -> None:
        """Mapped files do not count, so external data of any size loads."""
        if sys.platform == "linux":
            import resource

            hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
            resource.setrlimit(resource.RLIMIT_DATA, (size if hard < 0 else min(size, hard), hard))


def _listen(requests: queue.SimpleQueue[Any]) -> None:
    with contextlib.suppress(Exception):
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    # The pipe closes when the parent dies, however it dies.
    os._exit(0)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    if sys.platform == "linux":
        import ctypes

        # An engine may hold the interpreter's lock, and then only the kernel can end this process.
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)
    with contextlib.suppress(ImportError):
        import onnxruntime  # noqa: F401  (loaded while the parent is still busy)
    service = Service()
    while True:
        method, arguments = requests.get()
        try:
            reply = pickle.dumps((True, getattr(service, method)(*arguments)))
        except BaseException as error:
            reply = pickle.dumps((False, str(error) or type(error).__name__))
        replies.write(reply)
        replies.flush()


if __name__ == "__main__":
    main()
