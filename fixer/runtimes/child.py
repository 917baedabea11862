"""The program that holds one runtime in a process of its own.

It may run in another environment, so it needs only numpy and Python 3.8.
"""

from __future__ import annotations

import os
import pickle
import queue
import runpy
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import IO, Any

import numpy as np

_TIMED_RUNS, _SECONDS_OF_REPEATS = 4, 0.02
OWN_FAILURE = 70
"""The exit status where this program fails, and not the runtime."""


def send(stream: IO[bytes], message: object) -> None:
    """Arrays follow the pickle as bare bytes: numpy 1 cannot read numpy 2's pickles, and nothing is copied."""
    arrays = []

    class Writer(pickle.Pickler):
        def persistent_id(self, item: object) -> object:
            if not isinstance(item, (np.ndarray, np.generic)):
                return None
            array = np.asarray(item)
            if array.dtype.kind in "OUS":
                return "object", array.shape, array.ravel().tolist()
            arrays.append(array)
            return array.dtype.name, array.shape, None

    Writer(stream, 4).dump(message)
    for array in arrays:
        stream.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    stream.flush()


def _dtype(name: str) -> Any:
    try:
        return np.dtype(name)
    except TypeError:
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))


def receive(stream: Any) -> Any:
    arrays = []

    class Reader(pickle.Unpickler):
        def persistent_load(self, header: Any) -> Any:
            name, shape, items = header
            if items is not None:
                return np.array(items, object).reshape(shape)
            arrays.append(np.empty(shape, _dtype(name)))
            return arrays[-1]

    message = Reader(stream).load()
    for array in arrays:
        if array.size and stream.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
            raise EOFError
    return message


class Service:
    def __init__(self, runner: str) -> None:
        self._runner = runner
        self._functions: dict[str, Any] = {}
        self._run: Any = None

    def call(self, function: str, *arguments: object) -> Any:
        self._functions = self._functions or runpy.run_path(self._runner)
        return self._functions[function](*arguments)

    def load(self, path: str, request: dict[str, Any], memory: int) -> None:
        self._run = None
        if sys.platform == "linux":
            import resource

            # Mapped files do not count, so external data of any size loads.
            hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
            resource.setrlimit(resource.RLIMIT_DATA, (memory if hard < 0 else min(memory, hard), hard))
        self._run = self.call("load", path, request)

    def unload(self) -> None:
        self._run = None

    def run(self, feeds: dict[str, Any]) -> Any:
        return self._run(feeds)

    def timed_run(self, feeds: dict[str, Any]) -> tuple[Any, float]:
        """The outputs of the first run, and the time of the quickest. A short run is repeated, as the first is cold."""
        times: list[float] = []
        outputs = []
        while not times or (len(times) < _TIMED_RUNS and sum(times) < _SECONDS_OF_REPEATS):
            start = time.perf_counter()
            outputs.append(self._run(feeds))
            times.append(time.perf_counter() - start)
        return outputs[0], min(times)


def _listen(requests: queue.SimpleQueue[Any]) -> None:
    try:
        while True:
            requests.put(receive(sys.stdin.buffer))
    except EOFError:
        # The pipe closes when the parent dies, however it dies.
        os._exit(0)
    except BaseException:
        _give_up()


def _give_up() -> None:
    traceback.print_exc(limit=0, chain=False)
    sys.stderr.flush()
    os._exit(OWN_FAILURE)


def _answer(service: Service, method: str, arguments: list[Any]) -> tuple[bool, Any]:
    try:
        return True, getattr(service, method)(*arguments)
    except BaseException as error:
        return False, (str(error) or type(error).__name__, isinstance(error, MemoryError))


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    if sys.platform == "linux":
        import ctypes

        # A runtime may hold the interpreter's lock, and then only the kernel can end this process.
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)
    # The runner may import the files beside it, and not those beside this one.
    sys.path[:] = [*sys.path[1:], str(Path(sys.argv[1]).parent)]
    # A runtime may write where it stands.
    os.chdir(sys.argv[2])
    service = Service(sys.argv[1])
    # On Windows a library cannot load while another thread blocks on standard input, so the runtime loads first.
    _answer(service, "call", ["version"])
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    try:
        while True:
            send(replies, _answer(service, *requests.get()))
    except BaseException:
        _give_up()


if __name__ == "__main__":
    main()
