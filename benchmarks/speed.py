"""Runs `fix` and its peers as whole processes, in turn, and prints the ratios beside their goals.

python -m benchmarks.speed FOLDER [ROUNDS [ROWS ...]]

ROWS are any of stft, kokoro, minilm, wide, tenfold, nodes, embedded, external and whisper, and by default all.
onnxslim, onnxsim and polygraphy must be on the PATH, and onnxscript installed. FOLDER needs 12 GB.
whisper needs the extra `qnn`, and torch and transformers unless FOLDER holds a whisper-encoder.onnx.
"""

import compileall
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from . import large_models, published

COMMANDS = {
    "fix": "fix IN OUT",
    "static": "fix IN OUT --verify static",
    "onnxslim": "onnxslim IN OUT",
    "onnxsim": "onnxsim IN OUT",
    "polygraphy": "polygraphy surgeon sanitize IN --toposort --cleanup -o OUT",
    "onnxscript": "PYTHON -c OPTIMIZE IN OUT",
    "cp": "cp DATA OUT",
    "qnn": "fix IN OUT --target qnn --shape input_features=1,80,3000",
    "emulated run": "PYTHON -c EMULATE IN",
}
COMMAND_PEERS = ("onnxslim", "onnxsim", "polygraphy")
PEERS = (*COMMAND_PEERS, "onnxscript")
COMMANDS["static for tract"] = COMMANDS["static"] + " --target tract"
_TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
COMMANDS["pin"] = "fix IN OUT" + "".join(f" --shape {name}=1,128" for name in _TEXT_INPUTS)
COMMANDS["onnxsim, pinning"] = "onnxsim IN OUT --overwrite-input-shape" + "".join(f" {n}:1,128" for n in _TEXT_INPUTS)
_OPTIMIZE = (
    "import sys, onnx_ir as ir, onnxscript.optimizer as o; ir.save(o.optimize(ir.load(sys.argv[1])), sys.argv[2])"
)
_EMULATE = (
    "import sys, numpy as np; from fixer_rules.targets.qnn import Qnn, runner; "
    "features = np.random.default_rng(0).standard_normal((1, 80, 3000), np.float32); "
    "runner.load(sys.argv[1], {'options': Qnn.options})({'input_features': features})"
)
# A child starts with its parent's peak memory, so a small process stands between.
_PEAK_KIB_AND_CPU = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); "
    "used = resource.getrusage(resource.RUSAGE_CHILDREN); print(used.ru_maxrss, used.ru_utime + used.ru_stime)"
)


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    cpu: float
    """In seconds, with that of the child processes."""


def once(tool, model, folder, result=None):
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        places = {"IN": model, "OUT": result or Path(scratch, "out.onnx"), "DATA": f"{model}.data"}
        places |= {"PYTHON": sys.executable, "OPTIMIZE": _OPTIMIZE, "EMULATE": _EMULATE}
        command = (places.get(word, word) for word in COMMANDS[tool].split())
        arguments = [sys.executable, "-SEc", _PEAK_KIB_AND_CPU, *command]
        subprocess.run("sync", check=True)
        if Path(places["DATA"]).exists():
            # On a virtual machine, memory freed a moment ago fills much faster, which would favour the quicker starter.
            time.sleep(5)
        start = time.perf_counter()
        # Some peers dump a copy of the model into their working directory.
        ended = subprocess.run(arguments, capture_output=True, text=True, cwd=scratch)
        seconds = time.perf_counter() - start
    if ended.returncode and tool not in PEERS:
        sys.exit(f"{tool} fails on {model}: {ended.stderr}")
    if ended.returncode:
        return Cost(float("inf"), 0, float("inf"))
    peak_kib, cpu = map(float, ended.stdout.split())
    return Cost(seconds, peak_kib * 1024 / 1e6, cpu)


def measured(tools, model, folder, rounds):
    """The median cost of each tool. One that fails counts as endlessly slow."""
    runs = [[once(tool, model, folder) for tool in tools] for _ in range(rounds)]
    costs = {tool: Cost(*map(statistics.median, zip(*own))) for tool, own in zip(tools, zip(*runs))}
    print(
        model,
        *(f"{tool} {c.seconds:.2f} s ({c.cpu:.2f} of CPU) {c.megabytes:.0f} MB" for tool, c in costs.items()),
        sep="; ",
        file=sys.stderr,
    )
    return costs


def large(folder, kind, amount):
    path = folder / f"{kind}-{amount}" / "model.onnx"
    return large_models.write(kind, amount, path.parent)


def of_peers(costs, tool, goal, peers=PEERS):
    peer = min(peers, key=lambda name: costs[name].seconds)
    return f"time / {peer}'s", costs[tool].seconds / costs[peer].seconds, goal


def growth(big, small):
    return [(f"{what} / a tenth's", a / b, 12) for what, a, b in zip(("time", "memory"), big, small)]


# Each function below yields rows: the model, the cost of `fix`, and its figures. A figure is a measure, its value,
# and the most that it may be.


def stft(folder, measure):
    costs = measure(Path(__file__).parent.parent / "fixtures" / "stft.onnx", "fix", "onnxsim")
    yield "small STFT export, with runs", costs["fix"], [of_peers(costs, "fix", 1, ["onnxsim"])]


def kokoro(folder, measure):
    costs = measure(shutil.copyfile(published.download("kokoro"), folder / "kokoro.onnx"), "static", "fix", *PEERS)
    yield "Kokoro-82M", costs["static"], [of_peers(costs, "static", 1 / 3)]
    yield "Kokoro-82M, with runs", costs["fix"], [of_peers(costs, "fix", 0.6)]


def minilm(folder, measure):
    costs = measure(shutil.copyfile(published.download("minilm"), folder / "minilm.onnx"), "pin", "onnxsim, pinning")
    yield "MiniLM, pinned, with runs", costs["pin"], [of_peers(costs, "pin", 1 / 2, ["onnxsim, pinning"])]


def wide(folder, measure):
    cost = measure(large(folder, "wide", 64), "fix")["fix"]
    yield "64 MiB in and out, with runs", cost, [("MB", cost.megabytes, 600)]


def tenfold(folder, measure):
    for kind, count in {"bools": 300, "branches": 100, "integers": 500, "symbols": 500, "faults": 500}.items():
        tool = "static for tract" if kind == "integers" else "static"
        small, big = (measure(large(folder, kind, each), tool)[tool] for each in (count, 10 * count))
        yield f"{10 * count:,} {kind}", big, growth(big, small)


def nodes(folder, measure):
    costs = measure(large(folder, "nodes", 10_000), "static", *COMMAND_PEERS)
    yield "10,000 nodes", costs["static"], [of_peers(costs, "static", 0.4, COMMAND_PEERS)]
    big = measure(large(folder, "nodes", 100_000), "static")["static"]
    yield "100,000 nodes", big, growth(big, costs["static"])


def embedded(folder, measure):
    costs = measure(path := large(folder, "embedded", 1000), "static", *PEERS)
    memory = "memory / file", costs["static"].megabytes * 1e6 / path.stat().st_size, 2.5
    yield "1,000 MiB embedded", costs["static"], [of_peers(costs, "static", 1 / 4), memory]


def external(folder, measure):
    ours, copy = measure(large(folder, "external", 3000), "static", "cp").values()
    yield "3,000 MiB external", ours, [("MB", ours.megabytes, 400), ("s more than cp", ours.seconds - copy.seconds, 2)]


def whisper(folder, measure):
    """One round, as the emulated run takes minutes. It runs the result, since qnn takes no open sizes."""
    source, result = folder / "whisper-encoder.onnx", folder / "whisper-encoder-qnn.onnx"
    if not source.exists():
        export_whisper_encoder(source)
    ours = once("qnn", source, folder, result)
    emulated = once("emulated run", result, folder)
    print(source, f"fix {ours.cpu:.1f} s of CPU", f"emulated run {emulated.cpu:.1f} s", sep="; ", file=sys.stderr)
    yield (
        "whisper-tiny's encoder on qnn, with runs",
        ours,
        [("CPU / an emulated run's", ours.cpu / emulated.cpu, 1 / 3)],
    )


def export_whisper_encoder(path):
    from . import real_exports

    whole, make_inputs = real_exports.published("whisper-tiny")
    encoder = real_exports.ByName(whole.model.get_encoder(), ["input_features"])
    example = {"input_features": make_inputs(2)["input_features"]}
    real_exports.export(encoder, example, path, axes={"input_features": {0: "batch"}})


GROUPS = {each.__name__: each for each in (stft, kokoro, minilm, wide, tenfold, nodes, embedded, external, whisper)}


def main(folder, rounds="3", *groups):
    if unknown := set(groups) - set(GROUPS):
        sys.exit(f"unknown rows: {', '.join(sorted(unknown))}; the choices are {', '.join(GROUPS)}")
    if missing := [tool for tool in ("fix", *COMMAND_PEERS) if not shutil.which(tool)]:
        sys.exit(f"not on the PATH: {', '.join(missing)}")
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    # An installed package has its bytecode, as the peers do. A clone may not.
    for package in ("fixer", "rules"):
        compileall.compile_dir(Path(__file__).parent.parent / package, quiet=1)

    def measure(model, *tools):
        return measured(tools, model, folder, int(rounds))

    print("| model | fix | measured | goal | holds |\n|---|---|---|---|---|")
    for name, cost, figures in (row for group in groups or GROUPS for row in GROUPS[group](folder, measure)):
        found = "; ".join(f"{what}: {value:.2f}" for what, value, _ in figures)
        goals = "; ".join(f"{goal:.3g}" for *_, goal in figures)
        holds = "yes" if all(value <= goal for _, value, goal in figures) else "no"
        print(f"| {name} | {cost.seconds:.1f} s, {cost.megabytes:.0f} MB | {found} | {goals} | {holds} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
